"""What a user asks of a program: to train, to evaluate or to export."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

from agents.settings import Config, InputError, setting
from experiments.settings import config, extras


class UnusedSetting(InputError):
    """A chosen setting would have no effect, on any machine."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClusterConfig(Config):
    topic: ClassVar[str] = "Several processes"

    cluster: bool = setting(
        False, "Join the other processes of this Slurm job, MPI job or TPU pod in one run."
    )
    coordinator: str = setting(
        "", "Instead of --cluster: the HOST:PORT at which process 0 listens."
    )
    num_processes: int = setting(1, "With --coordinator: processes in the run.", at_least=1)
    process_id: int = setting(
        0, "With --coordinator: the number of this process, from 0.", at_least=0
    )

    def check(self) -> None:
        if self.cluster and self.coordinator:
            raise InputError("--cluster finds the coordinator by itself. Leave out one of the two.")
        if not self.coordinator and (self.num_processes > 1 or self.process_id):
            raise InputError(
                "--num_processes and --process_id need --coordinator=HOST:PORT. On one machine, "
                "python -m launch.processes sets all three."
            )
        if self.coordinator and not self.coordinator.rpartition(":")[2].isdecimal():
            raise InputError(f"--coordinator must be HOST:PORT, not {self.coordinator!r}.")
        if self.process_id >= self.num_processes:
            raise InputError(f"--process_id must be below --num_processes={self.num_processes}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CommandConfig(ClusterConfig):
    """Flags that say where and how a run happens. They are not among its settings."""

    topic: ClassVar[str] = "This command"

    config: str = setting(
        "", "A YAML file of settings. It overrides the preset, and flags override both."
    )
    workdir: str = setting(
        "", "The run's folder. By default one under runs/, named after the settings."
    )
    show_config: bool = setting(False, "Print the resolved settings and the devices, and exit.")
    stop_at: int = setting(
        0,
        "Evaluate, save and stop once this step is reached. Schedules still span the whole run, "
        "which goes on without this flag.",
        at_least=0,
    )
    profile: bool = setting(False, "Time each part of the loop.")
    trace: bool = setting(
        False, "Write a JAX profiler trace of two seconds of training to tensorboard/."
    )
    resume_seconds: float = setting(
        0.0,
        "Seconds that a resume may spend on restoring the environments; 0 for no limit. Past that "
        "limit new episodes start, and the run differs from an uninterrupted one.",
        at_least=0,
    )
    num_devices: int = setting(
        0, "Devices that each process uses; 0 for as many as the work can keep busy.", at_least=0
    )
    deterministic: bool = setting(
        False, "On a GPU, use only deterministic kernels. They can be much slower."
    )
    compilation_cache: str = setting(
        "", "A folder in which runs keep and share compiled programs. A sweep gives its own."
    )
    wandb_project: str = setting(
        "", "Also log settings, metrics and videos to this project of Weights & Biases."
    )

    def check(self) -> None:
        super().check()
        if not self.wandb_project:
            return
        if len(self.wandb_project) > 128 or set(self.wandb_project) & set("/\\#?%:"):
            raise InputError(
                "--wandb_project must have at most 128 characters, and none of / \\ # ? % or :. "
                "To choose a team, set WANDB_ENTITY."
            )
        extras.require("wandb")


class Command(NamedTuple):
    """A training command, understood.

    Attributes:
        given: The settings that it or its --config chose, as they were typed.
        preset: The settings that it would have without those.
    """

    settings: Any
    options: CommandConfig
    given: dict[str, Any]
    preset: config.Settings

    def devices_each(self, found: int, processes: int = 1) -> int:
        """How many of its `found` devices each process uses.

        A count that was typed must divide over all of them. A preset's own takes as many as it can.
        """
        settings, wanted = self.settings, self.options.num_devices
        if wanted > found:
            raise InputError(f"--num_devices={wanted} is more than the {found} available.")
        counts = settings.counts_to_divide()
        each = wanted or (found if processes > 1 else settings.useful_devices(found))
        most = max(n for n in range(1, each + 1) if not any(c % n for c in counts.values()))
        for name, count in counts.items():
            is_typed = name in self.given or wanted or processes > 1
            if is_typed and (left := -count % (each * processes)):
                fewer = "processes." if processes > 1 else f"with --num_devices={most}."
                raise InputError(
                    f"--{name}={count} does not divide over {each * processes} devices. Make it a "
                    f"multiple, as --{name}={count + left}, or use fewer {fewer}"
                )
        return most


@dataclasses.dataclass(frozen=True, kw_only=True)
class Opening(Config):
    """Which stored policy. Opening a folder imports only the code that is named here."""

    run: str = setting("", "The run's folder, or a .qdeck file: a path or hf://OWNER/REPO/FILE.")
    checkpoint: str = setting("best", "best, latest or a step.")
    experiment: str = setting("", "Your experiment's .py file, if the run was trained with one.")
    env: str = setting("", "The run's --env, if that names a module of your own.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation(Opening):
    episodes: int = setting(30, "Episodes to play.", at_least=1, at_most=100_000)
    seed: int = setting(
        1_000_000,
        "The seed of the episodes. The run's own seed repeats the episodes that chose its best "
        "policy.",
        at_least=0,
    )
    video: str = setting("", "Record the first episode to an .mp4 or a .gif file.")
    video_seconds: float = setting(0.0, "The video's maximum length; 0 for no limit.", at_least=0)
