"""What a policy sees and does, as found in its data. A run keeps it in `interface.json`."""

import dataclasses
import json
import logging
from pathlib import Path
from typing import Any

from agents import specs
from agents.settings import InputError
from envs.sentences import SentenceEncoder
from experiments.settings import extras
from experiments.settings.versions import FORMAT_VERSION
from experiments.storage import checked_files, migrations
from experiments.storage.run_folder import saved_steps

_FILE = "interface.json"
_KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (specs.Array, specs.Standardized, specs.Bounded, specs.Discrete, specs.OneHot)
}


@dataclasses.dataclass(frozen=True)
class Interface:
    """The specs, and where they came from.

    Attributes:
        origin: A data set's keys, splits and checksum, or a teacher's game. Its "keys" are the
            first camera's ("image") if there is one, any "other_images", the "instruction", the
            "actions", and for any "state" each key with its count of numbers.
        sentence_encoder: The `name` and `sha256` of the one that made the instructions' vectors.
            None if they came with the data, or if there are none.
    """

    observation: specs.ObservationSpec
    action: specs.ActionSpec
    origin: dict[str, Any]
    sentence_encoder: dict[str, str] | None = None

    def camera_keys(self) -> dict[str, str]:
        """For each camera of the observation, what the data call it."""
        keys = self.origin.get("keys", {})
        names = [keys.get("image", specs.IMAGE), *keys.get("other_images", [])]
        return dict(zip(specs.cameras(self.observation), names, strict=False))

    def state_keys(self) -> dict[str, int]:
        """The data's keys that are joined to make the state, each with its count of numbers."""
        return dict(self.origin.get("keys", {}).get("state", []))

    def instruction_key(self) -> str:
        """What the data call the instruction, if the policy takes one."""
        return self.origin.get("keys", {}).get("instruction", specs.INSTRUCTION)

    def to_json(self) -> dict[str, Any]:
        # Lists, since the order of an action's fields is that of its tokens.
        fields = {
            part: [
                {"name": name, "kind": type(field).__name__, **vars(field)}
                for name, field in getattr(self, part).items()
            ]
            for part in ("observation", "action")
        }
        return json.loads(json.dumps({"format_version": FORMAT_VERSION, **vars(self), **fields}))

    def write(self, run: Path) -> None:
        checked_files.write_with_spare(run / _FILE, checked_files.to_json(self.to_json()))

    def check_same(self, run: Path) -> None:
        """Refuses a run that began with other data, or with another sentence encoder."""
        if not checked_files.was_written(run / _FILE):
            if saved_steps(run) and "splits" in self.origin:
                raise InputError(
                    f"{run / _FILE} is missing, and with it the run's keys, bounds and checksum of "
                    "its data. Restore it from a backup, or choose another --workdir."
                )
            return
        there, here = read(run).to_json(), self.to_json()
        if migrations.has_early_data(there["origin"]) and not saved_steps(run):
            return  # An early run that saved nothing begins anew, with today's record of its data.
        for each in (there, here):
            each["sentence_encoder"] = (each["sentence_encoder"] or {}).get("sha256")
        if isinstance(known := there["origin"].get("env"), dict) and "env" in here["origin"]:
            # A game's setting that is newer than the run says nothing of its data.
            here["origin"]["env"] = {name: here["origin"]["env"].get(name) for name in known}
        for part in ("sentence_encoder", "origin", "observation", "action"):
            if there[part] != here[part]:
                raise InputError(
                    f"The run in {run} began with another {part.replace('_', ' ')}: {there[part]}, "
                    f"not {here[part]}. Choose another --workdir."
                )

    def check_continues(self, run: Path) -> None:
        """Refuses to start from a policy that learned from another sentence encoder."""
        if not checked_files.was_written(run / _FILE):
            return
        there = read(run)
        encoders = [each.sentence_encoder or {} for each in (there, self)]
        if encoders[0].get("sha256") != encoders[1].get("sha256"):
            names = [encoder.get("name", "none") for encoder in encoders]
            remedy = "Give the same with --sentence_encoder."
            if not all(encoders):
                remedy = "To keep the layers that fit, add --init_partial."
            raise InputError(
                f"--init_from={run} learned with the sentence encoder {names[0]}, and this run has "
                f"another, {names[1]}. {remedy}"
            )
        if there.action != self.action:
            logging.getLogger(__name__).warning(
                f"The action's bounds differ from those of {run}, so its tokens must be learned "
                "anew. To keep them, give --action_low and --action_high as in its interface.json."
            )

    def open_encoder(self, name: str = "") -> SentenceEncoder:
        """The run's sentence encoder, from where the run had it or from `name`."""
        if not self.sentence_encoder:
            raise InputError(
                "This policy has no sentence encoder. "
                + (
                    "Its instructions came as vectors with its data: make new ones as that did."
                    if specs.INSTRUCTION in self.observation
                    else "It takes no instruction."
                )
            )
        encoder = load_encoder(name or self.sentence_encoder["name"])
        if encoder.sha256 != self.sentence_encoder["sha256"]:
            raise InputError(
                f"{encoder.name} is not the sentence encoder that this policy was trained with, "
                f"{self.sentence_encoder['name']} (sha256 {self.sentence_encoder['sha256'][:12]}). "
                "Its vectors would mean nothing to the policy."
            )
        return encoder


def load_encoder(name: str) -> SentenceEncoder:
    extras.require("text")
    return SentenceEncoder(name)


def describe_encoder(encoder: SentenceEncoder) -> dict[str, str]:
    return {"name": encoder.name, "sha256": encoder.sha256}


def read(run: Path) -> Interface:
    stored = checked_files.read_with_spare(run / _FILE)
    try:
        del stored["format_version"]
        for part in ("observation", "action"):
            stored[part] = dict(map(_field, stored[part]))
        return Interface(**stored)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise checked_files.Damaged(run / _FILE, f"describes no policy ({error!r})") from error


def of_run(run: Path) -> Interface | None:
    """That of a run which has begun."""
    return read(run) if saved_steps(run) and checked_files.was_written(run / _FILE) else None


def _field(stored: dict[str, Any]) -> tuple[str, Any]:
    name, kind = stored.pop("name"), _KINDS[stored.pop("kind")]
    return name, kind(**{k: tuple(v) if k == "shape" else v for k, v in stored.items()})
