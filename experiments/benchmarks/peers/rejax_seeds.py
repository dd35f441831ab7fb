"""rejax's side of `--study=seeds`. For each line read, it compiles and trains a whole run."""

import importlib.metadata
import json
import sys
import time
from typing import Any


def _algorithm(work: dict[str, Any]) -> Any:
    import rejax

    both = {
        "env": work["env"],
        "num_envs": work["num_envs"],
        "total_timesteps": work["total_steps"],
        "eval_freq": work["total_steps"],
        "skip_initial_evaluation": True,
        "learning_rate": work["learning_rate"],
        "gamma": work["discount"],
        "eps_end": work["epsilon_end"],
    }
    if work["agent"] == "PQN":
        algorithm = rejax.PQN.create(
            **both,
            num_steps=work["rollout_length"],
            num_epochs=work["epochs"],
            num_minibatches=work["rollout_length"] * work["num_envs"] // work["batch_size"],
            td_lambda=work["td_lambda"],
        )
    else:
        algorithm = rejax.DQN.create(
            **both,
            agent_kwargs={"activation": "relu"},
            num_epochs=work["num_envs"] // work["update_period"],
            batch_size=work["batch_size"],
            buffer_size=work["replay_capacity"],
            fill_buffer=work["learning_starts"],
            target_update_freq=work["target_period"],
            polyak=0.0,
            ddqn=work["double"],
        )
    return algorithm.replace(eval_callback=lambda *_: ())


def main() -> None:
    import jax

    work = json.loads(sys.argv[1])
    _algorithm(work)
    print(f"rejax {importlib.metadata.version('rejax')}, jax {jax.__version__}", flush=True)
    for _ in sys.stdin:
        jax.clear_caches()
        began, keys = time.perf_counter(), jax.random.split(jax.random.key(0), work["num_seeds"])
        train = jax.jit(jax.vmap(_algorithm(work).train)).lower(keys).compile()
        compiled = time.perf_counter()
        state, _ = jax.block_until_ready(train(keys))
        end, steps = time.perf_counter(), int(state.global_step.sum())
        print(json.dumps([steps / (end - began), steps / (end - compiled)]), flush=True)


if __name__ == "__main__":
    main()
