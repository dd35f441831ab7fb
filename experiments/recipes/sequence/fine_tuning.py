"""Another run's policy, reshaped for this run's cameras, state and actions."""

import logging
from pathlib import Path

import jax
import numpy as np

from agents import specs
from agents.types import Tree
from experiments.recipes.sequence import interface as interfaces
from experiments.recipes.sequence.policy import Policy, load_policy
from experiments.storage import arrays


def adapt(run: Path, params: Tree, own: Policy) -> Tree:
    """`params` from `run`, with those of `own` wherever a camera, a state or an action is new.

    Cameras share the encoder, and action tokens share the output layer. So only three layers
    depend on them: the transformer's positions, its output, and the state's encoder.
    """
    if not interfaces.of_run(run):
        return params
    source = load_policy(run)
    there, here = source.agent.config, own.agent.config
    if any(vars(there)[name] != vars(here)[name] for name in ("width", "window", "frame_tokens")):
        return params
    params, fresh = jax.tree.map(np.array, (params, own.params))
    new = list[str]()
    if bool(source.interface.camera_keys()) != bool(own.interface.camera_keys()):
        shared = {name: x for name, x in params["params"].items() if name in fresh["params"]}
        params = fresh | {"params": fresh["params"] | shared}
        new += ["the cameras' encoder"] if own.interface.camera_keys() else []
    layers, fresh = params["params"], fresh["params"]
    old, wanted = layers["transformer"], fresh["transformer"]

    origins, names = _token_origins(source, own)
    if origins != list(range(len(old["position"]["kernel"]) // here.window)):
        shape = here.window, -1, here.width
        kernels = [x["position"]["kernel"].reshape(shape) for x in (old, wanted)]
        for place, origin in enumerate(origins):
            if origin is not None:
                kernels[1][:, place] = kernels[0][:, origin]
        old["position"]["kernel"] = kernels[1].reshape(-1, here.width)
        new += [f"the place of {name}" for name in names]

    if (there.bins, there.action_chunk) != (here.bins, here.action_chunk):
        kept = min(there.action_chunk, here.action_chunk) * (there.bins == here.bins)
        for name, values in wanted["output"].items():
            values[..., : kept * here.bins] = old["output"][name][..., : kept * here.bins]
        old["output"] = wanted["output"]
        if kept < here.action_chunk:
            new.append("the output for a chunk's later actions" if kept else "the output layer")

    if arrays.shape_differences(layers.get("state_encoder", {}), fresh.get("state_encoder", {})):
        layers.pop("state_encoder", None)
        if "state_encoder" in fresh:
            layers["state_encoder"] = fresh["state_encoder"]
            new.append("the state's encoder")
    if new:
        logging.getLogger(__name__).info(f"New since {run}, and untrained: {', '.join(new)}.")
    return params


def _token_origins(source: Policy, own: Policy) -> tuple[list[int | None], list[str]]:
    """For each token of a step, its place in `source` if it has one; and what has none, in words.

    A camera takes the place of the one with its key, or else of one that is no longer used.
    """
    theirs, ours = (list(each.interface.camera_keys().values()) for each in (source, own))
    spare = iter([key for key in theirs if key not in ours])
    each, origins, new = own.agent.config.frame_tokens, list[int | None](), []
    for key in ours:
        if (match := key if key in theirs else next(spare, None)) is None:
            origins += [None] * each
            new.append(key)
        else:
            origins += range(theirs.index(match) * each, (theirs.index(match) + 1) * each)
    place, had_state = len(theirs) * each, specs.STATE in source.interface.observation
    if specs.STATE in own.interface.observation:
        origins.append(place if had_state else None)
        new += [] if had_state else ["the state"]
    before, now = (len(policy.agent.tokenizer.sizes) for policy in (source, own))
    origins += [place + had_state + token if token < before else None for token in range(now)]
    return origins, new + (["the further action tokens"] if now > before else [])
