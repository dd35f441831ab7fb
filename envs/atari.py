"""EnvPool's Atari games, and the protocol that they are played under."""

import dataclasses
import logging
from typing import Any, ClassVar

import numpy as np

from agents.observations import EnvSpec, Image
from agents.settings import InputError, setting
from agents.types import TimeStep, Tree
from envs import arguments, atari_games, envpool_specs, names
from envs.pool import PoolConfig

_FRAME_SKIP, _FRAME_STACK, _FRAME_SIZE = 4, 4, 84
# EnvPool's options that a flag stands for.
_FLAGS = {
    "task": "env",
    "stack_num": "frame_stack",
    "gray_scale": "colour",
    "img_height": "frame_size",
    "img_width": "frame_size",
    "repeat_action_probability": "sticky_actions",
    "noop_max": "noop_max",
    "use_fire_reset": "fire_reset",
    "episodic_life": "life_loss",
    "zero_discount_on_life_loss": "life_loss",
    "reward_clip": "clip_rewards",
    "full_action_space": "full_action_space",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class AtariConfig(PoolConfig):
    """An Atari game. Observations are uint8, [4, 84, 84] by default.

    In colour each frame has three channels, so the first axis is 3 * `frame_stack` long.
    """

    topic: ClassVar[str] = "Atari games"

    env: str = setting("Breakout", "The game: Pong, ms_pacman, ALE/Qbert-v5, ...")
    sticky_actions: float = setting(
        0.0,
        "Chance that a frame repeats the previous action. Without a value it means 0.25.",
        at_least=0,
        below=1,
        when_true=0.25,
    )
    noop_max: int = setting(
        30,
        "An episode starts with 1 to this many no-op frames. With --fire_reset, the last is FIRE.",
        at_least=0,  # `check` refuses 0 with the reason.
        at_most=1000,
    )
    fire_reset: bool = setting(True, "Press FIRE after a reset, in games that have it.")
    life_loss: str = setting(
        "terminal",
        "What losing a life does in training. terminal sets the discount to 0, then plays no-ops "
        "and FIRE as after a reset. zero_discount only sets the discount to 0.",
        choices=("terminal", "zero_discount", "ignore"),
    )
    clip_rewards: bool = setting(
        True, "Clip rewards to their sign for learning. Scores are never clipped."
    )
    max_episode_steps: int = setting(
        27_000, "Steps after which an episode is truncated.", at_least=1, at_most=1_000_000
    )
    full_action_space: bool = setting(False, "Offer all 18 actions, not the game's minimal set.")
    colour: bool = setting(False, "Show the screen in RGB, not in grey.")
    frame_stack: int = setting(_FRAME_STACK, "Frames in an observation.", at_least=1, at_most=64)
    frame_size: int = setting(
        _FRAME_SIZE, "The height and width of a frame, in pixels.", at_least=8, at_most=512
    )
    env_args: str = setting("", "EnvPool's other Atari options, as mode=1,difficulty=1.")

    def check(self) -> None:
        found = atari_games.find_game(self.env)
        if found is None:
            raise InputError(_no_game(self.env))
        if not self.noop_max:
            raise InputError(
                "--noop_max must be at least 1: EnvPool always plays one frame before an episode's "
                "first observation. With --noop_max=1 every episode starts after just that frame."
            )
        game, implies_protocol = found
        object.__setattr__(self, "env_args", arguments.canonical(self.env_args))
        envpool_specs.check_arguments(f"{game}-v5", arguments.parse(self.env_args), _FLAGS)
        if self._frame_skip < 1:
            raise InputError(f"--env_args: frame_skip must be at least 1, not {self._frame_skip}.")
        if implies_protocol:
            logging.getLogger(__name__).warning(
                f"{self.env.strip()} is read as {game}. The id does not set the protocol: frame "
                f"skip {self._frame_skip}, --sticky_actions={self.sticky_actions:g}, "
                f"--noop_max={self.noop_max} and --life_loss={self.life_loss} are in force."
            )
        object.__setattr__(self, "env", game)

    @property
    def name(self) -> str:
        return self.env

    @property
    def preprocessing(self) -> str:
        size, kind = self.frame_size, "RGB" if self.colour else "grey"
        by_area = arguments.parse(self.env_args).get("use_inter_area_resize", True)
        order = ", each as its red, green and blue channels" if self.colour else ""
        return (
            f"Repeat each action for {self._frame_skip} frames. Take the maximum of the last two "
            f"in {kind}, 0 to 255, and resize it to {size} x {size} "
            f"{'by area' if by_area else 'bilinearly'}. Stack the last {self.frame_stack} "
            f"results, oldest first{order}."
        )

    @property
    def fps(self) -> float:
        return 60 / self._frame_skip

    def spec(self, num_envs: int = 1) -> EnvSpec:
        shape = (self.frame_stack * self._channels, self.frame_size, self.frame_size)
        return EnvSpec(
            observation=Image(shape, channels_first=True),
            num_actions=len(self.action_meanings()),
            num_envs=num_envs,
            frame_stack=self.frame_stack,
            name=self.name,
        )

    def check_render(self) -> None:
        """Every game can be filmed."""

    def envpool_arguments(self) -> dict[str, Any]:
        options = {
            "task_id": f"{self.env}-v5",
            "stack_num": self.frame_stack,
            "repeat_action_probability": self.sticky_actions,
            "noop_max": self.noop_max,
            "use_fire_reset": self.fire_reset,
            "episodic_life": self.life_loss == "terminal",
            "max_episode_steps": self.max_episode_steps,
            "full_action_space": self.full_action_space,
        }
        if self.colour:
            options["gray_scale"] = False
        if self.frame_size != _FRAME_SIZE:
            options |= {"img_height": self.frame_size, "img_width": self.frame_size}
        return options | arguments.parse(self.env_args)

    def pool_arguments(self) -> dict[str, Any]:
        # It takes two frames to see that EnvPool has cleared the stack for a new game.
        return self.envpool_arguments() | {"stack_num": max(self.frame_stack, 2)}

    def observation(self, raw: Tree, info: dict[str, Any]) -> Tree:
        return raw if self.frame_stack > 1 else raw[:, -self._channels :].copy()

    def action_meanings(self) -> list[str]:
        return atari_games.action_meanings(self.env, self.full_action_space)

    def protocol(self) -> dict[str, Any]:
        usual = {"colour": False, "frame_stack": _FRAME_STACK, "frame_size": _FRAME_SIZE}
        defaults = usual | {"env_args": ""}
        return {
            "env": self.env,
            "frame_skip": self._frame_skip,
            "sticky_actions": self.sticky_actions,
            "noop_max": self.noop_max,
            "fire_reset": self.fire_reset,
            "reset_after_lost_life": self.life_loss == "terminal",
            "max_episode_steps": self.max_episode_steps,
            "full_action_space": self.full_action_space,
            **{key: vars(self)[key] for key in defaults if vars(self)[key] != defaults[key]},
        }

    def shape(self, step: TimeStep) -> TimeStep:
        if self.clip_rewards:
            step = step._replace(reward=np.sign(step.reward))
        if self.life_loss != "ignore":
            step = step._replace(discount=step.discount * ~step.life_lost)
        return step

    def raw_reward(self, before: TimeStep, step: TimeStep) -> np.ndarray:
        return step.score - before.score

    @property
    def _channels(self) -> int:
        return 3 if self.colour else 1

    @property
    def _frame_skip(self) -> int:
        return arguments.parse(self.env_args).get("frame_skip", _FRAME_SKIP)


def _no_game(name: str) -> str:
    """The message for a name that is no game, and may be an environment of another family."""
    if name.strip().lower() == "cartpole":
        return "CartPole is no Atari game. Run python -m experiments.dqn_cartpole."
    cause = f"--env={name!r} is no Atari game."
    if name.strip().lower().startswith((names.GYMNASIUM, names.GYMNAX)):
        return f"{cause} Run python -m experiments.dqn --env={name.strip()}"
    near = [task] if (task := names.envpool_id(name)) else names.nearest(name)
    if near and near[0] not in atari_games.GAMES:
        return f"{cause} Run python -m experiments.dqn --env={near[0]}"
    if games := [each for each in near if each in atari_games.GAMES]:
        return f"{cause} Did you mean {' or '.join(games)}?"
    return f"{cause} Choose from {', '.join(atari_games.GAMES)}."
