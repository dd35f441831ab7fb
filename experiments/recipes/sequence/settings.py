"""The settings of a sequence policy's run, and its presets."""

import dataclasses
from typing import Any, ClassVar

from agents.sequence import SMALL, SequenceConfig
from agents.settings import Config, InputError, choose, setting
from envs import sentences
from experiments.settings.config import Preset, RunConfig, Settings
from experiments.storage import run_folder

EXPERIMENT = "sequence_policy"
_TASKS = ("rlds", "dataset", "fetch", "pick_and_place", "atari")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingConfig(Config):
    """A step is a frame that is learned from, so an update is `batch_size` × `window` steps."""

    topic: ClassVar[str] = "Training"

    batch_size: int = setting(16, "Windows in an update.", at_least=1, at_most=65_536)
    learning_rate: float = setting(1e-4, "Adam's step size.", above=0)
    learning_rate_end: float = setting(
        1.0, "Fraction of the learning rate left after --anneal_steps.", at_least=0, at_most=1
    )
    anneal_steps: int = setting(
        0,
        "Steps over which the learning rate falls. 0 is the whole run.",
        at_least=0,
        whole_run=True,
    )
    warmup_updates: int = setting(0, "Updates over which the learning rate rises.", at_least=0)
    optimizer_decay: float = setting(
        0.999, "Decay of Adam's mean squared gradient.", above=0, below=1
    )
    max_gradient_norm: float = setting(0.0, "Clip gradients to this norm; 0 never.", at_least=0)
    shuffle_megabytes: float = setting(
        2000.0, "Size of the shuffle buffer. Memory holds two such buffers.", above=0
    )
    accuracy_steps: int = setting(
        2000, "Steps on which token accuracy is measured; 0 for none.", at_least=0
    )
    keras_weights: str = setting(
        "", "Start the encoder from Keras's EfficientNet-B3: a weights file, or imagenet."
    )
    resnet_weights: str = setting(
        "",
        "Start the encoder from a ResNet-18 in safetensors: a model of the hub, as "
        "timm/resnet18.a1_in1k, a folder or a file.",
    )
    freeze_encoder: bool = setting(False, "Freeze the encoder, except for its FiLM layers.")


def _task(name: str) -> str:
    return setting(name, "Where the demonstrations come from.", choices=_TASKS)


def _data() -> str:
    return setting("", "A data set's folder or file, or the run that --task=atari clones.")


def _image_keys(default: str) -> str:
    text = "The cameras, with commas, all, or none. If empty, the first that is not on the wrist."
    return setting(default, text)


def _state_keys(default: str) -> str:
    return setting(default, "The robot's own state: keys with commas, auto, or none.")


def _sentence_encoder(default: str) -> str:
    return setting(default, "Turns instructions into vectors: a model of the hub, or a folder.")


def _demonstrations(default: int) -> int:
    return setting(default, "Episodes to record for training.", at_least=1, at_most=1_000_000)


def _eval_episodes(default: int) -> int:
    text = "Scenes, or Atari episodes, in an evaluation; 0 for none."
    return setting(default, text, at_least=0, at_most=100_000)


class _HasData(Config):
    topic: ClassVar[str] = "The demonstrations"

    data: str

    def check(self) -> None:
        # A shell completes a folder's name with a slash, and it is the same run without.
        object.__setattr__(self, "data", self.data.rstrip("/") or self.data)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DatasetConfig(_HasData):
    task: str = _task("rlds")
    data: str = _data()
    train_split: str = setting(
        "", "The split to train on, or a slice such as train[:90%]. By default inferred."
    )
    held_out_split: str = setting("", "The split or slice to hold out, or none.")
    episode_filter: str = setting(
        "", "Keep the episodes whose metadata match, as 'file_path=*success*,robot!=sim'."
    )
    image_keys: str = _image_keys("")
    encoded_colors: str = setting(
        "bgr",
        "The order of channels in an HDF5 file's JPEG or PNG frames. bgr is for RGB frames that "
        "OpenCV encoded. auto is bgr in ALOHA's layout, and rgb in any other.",
        choices=("auto", "rgb", "bgr"),
    )
    state_keys: str = _state_keys("")
    instruction_key: str = setting(
        "", "The key of the instruction's text or embedding, or none. By default inferred."
    )
    action_keys: str = setting("", "The action's fields, with commas. By default inferred.")
    action_low: str = setting(
        "",
        "The action's lower bounds: one for all dimensions, or one for each continuous "
        "dimension in --action_keys.",
        numbers="row",
    )
    action_high: str = setting(
        "", "The upper bounds, written as for --action_low. By default inferred.", numbers="row"
    )
    bound_percentile: float = setting(
        0.0,
        "Inferred bounds leave out this percentage of the actions at each end.",
        at_least=0,
        below=50,
    )
    scan_episodes: int = setting(2000, "Episodes that bounds are inferred from.", at_least=1)
    split_episodes: bool = setting(
        False, "Read episodes in pieces, so that long ones stay within --shuffle_megabytes."
    )
    resize_on_load: bool = setting(
        False, "Shrink frames to --image_size as they are read, so that more of them fit in memory."
    )
    sentence_encoder: str = _sentence_encoder("")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PickConfig(Config):
    topic: ClassVar[str] = "The demonstrations"

    task: str = _task("pick_and_place")
    demonstrations: int = _demonstrations(1024)
    eval_episodes: int = _eval_episodes(100)
    image_keys: str = _image_keys("all")
    state_keys: str = _state_keys("auto")
    played_actions: int = setting(
        1, "Actions of a chunk that are executed before the policy predicts again.", at_least=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class FetchConfig(Config):
    topic: ClassVar[str] = "The demonstrations"

    task: str = _task("fetch")
    demonstrations: int = _demonstrations(1024)
    eval_episodes: int = _eval_episodes(100)
    sentence_encoder: str = _sentence_encoder(sentences.DEFAULT)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CloneConfig(_HasData):
    task: str = _task("atari")
    data: str = _data()
    demonstrations: int = _demonstrations(48)
    demonstration_steps: int = setting(
        3000, "Steps after which a recorded episode is truncated.", at_least=1, at_most=27_000
    )
    demonstration_epsilon: float = setting(
        0.05, "Chance that a random action is played, and not the teacher's.", at_least=0, at_most=1
    )
    eval_episodes: int = _eval_episodes(10)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SequenceSettings(Settings):
    named_by: ClassVar[tuple[str, ...]] = ("task",)
    divided: ClassVar[tuple[str, ...]] = ("batch_size",)

    run: RunConfig
    source: DatasetConfig | FetchConfig | PickConfig | CloneConfig
    agent: SequenceConfig
    training: TrainingConfig

    def check(self) -> None:
        agent, training = self.agent, self.training
        for flag in ("keras_weights", "resnet_weights"):
            if getattr(training, flag) and self.run.init_from:
                raise InputError(f"--{flag} and --init_from both start the encoder. Give one.")
        played = self.source.played_actions if isinstance(self.source, PickConfig) else 1
        if played > 1 and (played > agent.action_chunk or agent.window > 1):
            raise InputError(
                f"--played_actions={played} needs --window=1, and an --action_chunk of at least "
                f"{played}."
            )
        by_frame = agent.normalization == "frame"
        if training.keras_weights and (agent.encoder != "b3" or by_frame):
            raise InputError(
                "--keras_weights needs --encoder=b3, and --normalization=batch or frozen, as "
                "--preset=rt1 has them."
            )
        if training.resnet_weights and (agent.encoder != "resnet18" or by_frame):
            raise InputError(
                "--resnet_weights needs --encoder=resnet18, and --normalization=frozen or batch."
            )
        if training.freeze_encoder and agent.normalization == "batch":
            raise InputError(
                "--normalization=batch would go on changing the encoder's statistics. Give "
                "--freeze_encoder with --normalization=frozen."
            )

    def movable(self) -> tuple[str, ...]:
        return ("data",) if isinstance(self.source, DatasetConfig) else ()

    def check_paths(self) -> None:
        super().check_paths()
        if isinstance(source := self.source, DatasetConfig | CloneConfig):
            if not source.data:
                of = "a run of dqn_atari" if source.task == "atari" else "a data set"
                raise InputError(f"--task={source.task} needs --data=DIR, the folder of {of}.")
            path = run_folder.local(source.data)
            if not (path.is_dir() or (path.is_file() and source.task != "atari")):
                raise InputError(f"--data={source.data} is no folder.")


def _preset(
    agent: SequenceConfig, training: TrainingConfig, run: RunConfig, **tasks: dict[str, Any]
) -> Preset[SequenceSettings]:
    forms = {}
    rlds = DatasetConfig(
        encoded_colors="auto", bound_percentile=1, split_episodes=True, resize_on_load=True
    )
    dataset = dataclasses.replace(rlds, task="dataset", image_keys="all", state_keys="auto")
    for source in (rlds, dataset, FetchConfig(), PickConfig(), CloneConfig()):
        settings = SequenceSettings(run=run, source=source, agent=agent, training=training)
        forms[source.task] = settings.replace(**tasks.get(source.task, {}))

    def make(task: Any) -> SequenceSettings:
        return forms[choose("task", next(iter(forms)) if task is None else task, forms)]

    return Preset("task", make, {task: task for task in forms})


PRESETS = {
    "small": _preset(
        SMALL,
        TrainingConfig(
            learning_rate=2e-3,
            learning_rate_end=0.02,
            warmup_updates=100,
            optimizer_decay=0.99,
            max_gradient_norm=1,
        ),
        RunConfig(log_every=5_000, eval_every=0),
        rlds={"total_steps": 60_000},
        dataset={"total_steps": 60_000},
        fetch={"total_steps": 200_000, "bins": 15},
        pick_and_place={
            "total_steps": 400_000,
            "encoder": "patches",
            "width": 64,
            "head_size": 16,
            "learning_rate": 3e-3,
            "bins": 15,
            "window": 1,
            "batch_size": 32,
            "action_chunk": 4,
        },
        # An image is four frames, which is all that the teacher's choice depends on.
        atari={
            "total_steps": 1_000_000,
            "bins": 18,
            "image_size": 0,
            "window": 1,
            "batch_size": 32,
            "shuffle_megabytes": 4000,
        },
    ),
    "rt1": _preset(
        SequenceConfig(),
        TrainingConfig(),
        RunConfig(eval_every=1_000_000),
        # These frames are a quarter of the size of RT-1's, and are resized after the shift.
        fetch={"shift_rows": 5, "shift_columns": 10},
        pick_and_place={"shift_rows": 2, "shift_columns": 2},
        atari={"shift_rows": 4, "shift_columns": 4},
    ),
}
