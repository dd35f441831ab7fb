"""The settings of the Q-learning agents. Every count is in steps, summed over environments."""

import dataclasses
from typing import Any, ClassVar

from agents.settings import MAX_COUNT, Config, InputError, setting

TORSOS = "nature", "compact", "data_efficient", "impala", "small", "minatar", "mlp"


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkConfig(Config):
    topic: ClassVar[str] = "The built-in network of DQN and PQN"

    network: str = setting(
        "nature",
        "The torso: the layers before the hidden layer. All but mlp need an image. small is "
        "minatar's one convolution with padding, and takes any size.",
        choices=TORSOS,
    )
    pad_convolutions: bool = setting(
        False,
        "Pad the convolutions of nature and data_efficient, as Dopamine does.",
        needs=lambda c: c.network in ("nature", "data_efficient", "minatar"),
    )
    initializer: str = setting(
        "fan_in",
        "How weights are initialised. fan_in is LeCun's, or He's if the network is normalised. "
        "torch is PyTorch's default, and iqn is that of Dopamine's IQN. A normalised network's "
        "last layer starts small, except with pqn, where it is LeCun's as in PureJaxQL.",
        choices=("fan_in", "xavier", "torch", "iqn", "pqn"),
    )
    impala_width: int = setting(
        1,
        "Multiplies the channels of impala.",
        at_least=1,
        at_most=64,
        needs=lambda c: c.network == "impala",
    )
    adaptive_pool: int = setting(
        0,
        "Max-pool the last feature map to this many cells a side; 0 never. Without a value it "
        "means 6.",
        at_least=0,
        at_most=512,
        when_true=6,
    )
    spectral_norm: bool = setting(
        False,
        "Spectral normalisation of impala's residual convolutions, or of the hidden layer in any "
        "other network.",
    )
    hidden_size: int = setting(512, "Units in a hidden layer.", at_least=1, at_most=16_384)
    normalization: str = setting(
        "none",
        "After each layer: layer is LayerNorm over channels; feature_map normalises a "
        "convolution's whole output instead, which is faster. residual normalises whole outputs in "
        "impala's residual blocks alone, as Acme does.",
        choices=("none", "layer", "feature_map", "residual"),
    )
    grid_scale: float = setting(
        1.0, "Multiplies a grid, such as MinAtar's, before the first convolution.", above=0
    )
    min_max: bool = setting(False, "Scale each example's last feature map to [0, 1], as SPR does.")
    subtract_background: bool = setting(False, "Subtract a running mean from observations.")
    dueling: bool = setting(False, "Separate streams for the value and the advantages.")
    share_hidden: bool = setting(
        False, "Give both streams of `dueling` one hidden layer.", needs=lambda c: c.dueling
    )
    noisy: float = setting(
        0.0,
        "Initial scale of the noise in the last two layers; 0 for none. Without a value it means "
        "0.5.",
        at_least=0,
        at_most=10,
        when_true=0.5,
    )

    @property
    def atoms(self) -> int:
        """The network's outputs for each action."""
        return 1

    @property
    def is_implicit(self) -> bool:
        """Whether the network takes `levels`, and has an output for each action at each."""
        return False


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerConfig(Config):
    topic: ClassVar[str] = "The built-in optimiser of DQN and PQN"

    optimizer: str = setting(
        "adam", "The optimiser. rmsprop is centred RMSProp.", choices=("adam", "radam", "rmsprop")
    )
    learning_rate: float = setting(1e-4, "The optimiser's step size.", above=0)
    learning_rate_end: float = setting(
        1.0, "Fraction of the learning rate left after `anneal_steps`.", at_least=0, at_most=1
    )
    warmup_updates: int = setting(0, "Updates over which the learning rate rises.", at_least=0)
    optimizer_decay: float = setting(
        0.999, "Decay of the optimiser's mean squared gradient.", above=0, below=1
    )
    optimizer_epsilon: float = setting(1e-8, "Added to the optimiser's denominator.", above=0)
    max_gradient_norm: float = setting(0.0, "Clip gradients to this norm; 0 never.", at_least=0)
    weight_decay: float = setting(
        0.0,
        "AdamW's: each update shrinks all weights but biases by this times the learning rate.",
        at_least=0,
    )
    anneal_steps: int = setting(
        0,
        "Steps over which the learning rate falls, the importance exponent rises, and resets "
        "happen. 0 is the whole run.",
        at_least=0,
        whole_run=True,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossConfig(Config):
    topic: ClassVar[str] = "The built-in loss of DQN and PQN"

    huber: bool = setting(False, "Use the Huber loss in place of the squared one.")
    loss_scale: float = setting(1.0, "Multiplies the loss, before gradients are clipped.", above=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class QConfig(LossConfig, OptimizerConfig, NetworkConfig):
    topic: ClassVar[str] = "DQN and PQN"

    discount: float = setting(0.99, "The discount factor.", at_least=0, at_most=1)
    batch_size: int = setting(32, "Examples in an update.", at_least=1, at_most=65_536)
    epsilon_start: float = setting(
        1.0, "The initial ε of ε-greedy exploration.", at_least=0, at_most=1
    )
    epsilon_end: float = setting(0.01, "The final ε.", at_least=0, at_most=1)
    epsilon_hold: int = setting(0, "Steps before ε starts to fall.", at_least=0)
    epsilon_steps: int = setting(
        1_000_000, "Steps over which ε falls. 0 means a tenth of `anneal_steps`.", at_least=0
    )
    epsilon_decay: str = setting(
        "linear",
        "How ε falls to `epsilon_end`. exponential uses `epsilon_steps` as its time constant.",
        choices=("linear", "exponential"),
    )
    epsilon_until: int = setting(0, "Steps after which ε is 0; 0 never.", at_least=0)
    epsilon_spread: float = setting(
        0.0,
        "Give each environment its own ε, from ε in the first to ε^(1 + this) in the last. Without "
        "a value it means 7.",
        at_least=0,
        at_most=100,
        when_true=7.0,
    )
    augment: int = setting(
        0,
        "Shift each image of a batch at random, by up to this many pixels; 0 for no augmentation. "
        "Without a value it means 4.",
        at_least=0,
        at_most=512,
        when_true=4,
    )
    augment_intensity: float = setting(
        0.05,
        "Standard deviation of the brightness under `augment`.",
        at_least=0,
        below=0.5,
        needs=lambda c: c.augment,
    )
    rescale_values: bool = setting(
        False, "Learn values on a square-root scale, so that rewards need no clipping."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayConfig(QConfig):
    topic: ClassVar[str] = "DQN and R2D2"

    replay_capacity: int = setting(1_000_000, "Size of the replay buffer, in steps.", at_least=1)
    learning_starts: int = setting(80_000, "Steps before the first update.", at_least=0)
    update_period: int = setting(
        4, "Steps between updates.", at_least=1, needs=lambda c: not vars(c).get("replay_ratio")
    )
    target_period: int = setting(
        1_000,
        "Steps between copies to the target network.",
        at_least=1,
        needs=lambda c: not c.polyak,
    )
    polyak: float = setting(
        0.0,
        "Move the target network by this fraction after each update, in place of the copies of "
        "`target_period`; 0 never. Without a value it means 0.005.",
        at_least=0,
        at_most=1,
        when_true=0.005,
    )

    double: bool = setting(
        False,
        "Double Q-learning: the online network picks the action that the target network evaluates.",
    )
    n_step: int = setting(1, "The n of n-step returns.", at_least=1, at_most=1000)
    prioritized: float = setting(
        0.0,
        "The priority exponent of prioritised replay; 0 samples uniformly. Without a value it "
        "means 0.5.",
        at_least=0,
        at_most=1,
        when_true=0.5,
    )
    importance_exponent: float = setting(
        0.4,
        "The initial exponent of prioritised replay's importance weights.",
        at_least=0,
        at_most=1,
        needs=lambda c: c.prioritized,
    )
    anneal_importance: bool = setting(
        True, "Raise that exponent to 1 over `anneal_steps`.", needs=lambda c: c.prioritized
    )

    def replay_arguments(self) -> dict[str, Any]:
        """Those that a `Replay` and `Sequences` share."""
        return {
            "capacity": self.replay_capacity,
            "batch_size": self.batch_size,
            "priority_exponent": self.prioritized,
            "importance_exponent": self.importance_exponent if self.prioritized else 1.0,
            "anneal_steps": self.anneal_steps if self.prioritized and self.anneal_importance else 0,
            "learning_starts": self.learning_starts,
            "update_period": self.update_period,
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(ReplayConfig):
    """Learning from a replay, against a target network. The defaults are CleanRL's recipe."""

    topic: ClassVar[str] = "DQN only"

    replay_ratio: float = setting(
        0.0,
        "Updates for each step, in place of `update_period`; 0 to use that.",
        at_least=0,
        at_most=1000,
    )
    c51: int = setting(
        0,
        "Atoms of a categorical distribution of returns; 0 for none. Without a value it means 51.",
        at_least=0,
        at_most=1000,
        when_true=51,
    )
    min_value: float = setting(-10.0, "The lowest atom of `c51`.", needs=lambda c: c.c51)
    max_value: float = setting(10.0, "The highest atom of `c51`.", needs=lambda c: c.c51)
    quantile: int = setting(
        0,
        "Quantiles of the return to learn; 0 for none. Without a value it means 200.",
        at_least=0,
        at_most=1000,
        when_true=200,
    )
    implicit_quantile: int = setting(
        0,
        "Levels at which an implicit quantile network (IQN) is trained, drawn anew for each "
        "example and its target; 0 for none. Without a value it means 64.",
        at_least=0,
        at_most=1000,
        when_true=64,
    )
    policy_quantiles: int = setting(
        32,
        "Levels over which that network's Q-values are averaged.",
        at_least=1,
        at_most=1000,
        needs=lambda c: c.implicit_quantile,
    )
    munchausen: float = setting(
        0.0,
        "Munchausen RL: the scale of the log-policy that is added to rewards; 0 for none. Without "
        "a value it means 0.9.",
        at_least=0,
        at_most=1,
        when_true=0.9,
    )
    munchausen_temperature: float = setting(
        0.03, "Temperature of that policy.", above=0, needs=lambda c: c.munchausen
    )
    munchausen_online: bool = setting(
        False,
        "Take that log-policy from the online network instead of the target network.",
        needs=lambda c: c.munchausen,
    )
    spr: int = setting(
        0,
        "The self-predictive loss: the steps ahead at which the network predicts its own features; "
        "0 for none. Without a value it means 5.",
        at_least=0,
        at_most=100,
        when_true=5,
    )
    spr_weight: float = setting(5.0, "The weight of that loss.", above=0, needs=lambda c: c.spr)
    spr_batch_norm: bool = setting(
        False, "Normalise the batch in that loss's model.", needs=lambda c: c.spr
    )
    reset_updates: int = setting(
        0,
        "Updates between shrink-and-perturb resets of the network and its optimiser; 0 never.",
        at_least=0,
        needs=lambda c: c.resets,
        otherwise="the run has fewer than two such periods, and a whole one must follow a reset",
    )
    reset_keep: float = setting(
        0.5,
        "The share of the torso's weights that a reset keeps. The other layers are drawn anew.",
        at_least=0,
        at_most=1,
        needs=lambda c: c.resets,
    )
    horizon_updates: int = setting(
        0,
        "Updates, from the start and from each reset, over which n and γ move from their initial "
        "values to `n_step` and `discount`; 0 keeps those throughout.",
        at_least=0,
    )
    initial_n_step: int = setting(
        10, "The initial n.", at_least=1, at_most=1000, needs=lambda c: c.horizon_updates
    )
    initial_discount: float = setting(
        0.97, "The initial γ.", at_least=0, below=1, needs=lambda c: c.horizon_updates
    )
    act_with_target: bool = setting(
        False, "Act with the target network, in training and in evaluation. It is then the policy."
    )
    log_dormant: float = setting(
        0.0,
        "Log the share of ReLUs whose mean output is at most this times their layer's; 0 not. "
        "Without a value it means 0.025.",
        at_least=0,
        below=1,
        when_true=0.025,
    )

    def check(self) -> None:
        if self.spr and self.implicit_quantile:
            raise InputError(
                "`spr` does not combine with `implicit_quantile`, whose hidden layer sees more "
                "than the features. Set one of them to 0."
            )
        for name in ("n_step", "spr", *["initial_n_step"] * bool(self.horizon_updates)):
            if (steps := vars(self)[name]) > self.replay_capacity:
                raise InputError(
                    f"`{name}={steps}` is longer than the replay, "
                    f"`replay_capacity={self.replay_capacity}`. Lower it, or raise that."
                )
        heads = [name for name in ("c51", "quantile", "implicit_quantile") if getattr(self, name)]
        if len(heads) > 1:
            raise InputError(
                f"`{heads[0]}` and `{heads[1]}` are two distributional heads. "
                f"Turn one off with `{heads[0]}=False` or `{heads[1]}=False`."
            )
        for head in heads:
            if getattr(self, head) == 1 and head != "implicit_quantile":
                raise InputError(f"`{head}=1` is no distribution. Give 2 or more, or `{head}`.")
            if self.huber:
                raise InputError(f"`{head}` has a loss of its own. Set `huber=False`.")
        if 0 < self.replay_ratio < 1e-4:
            raise InputError("`replay_ratio` must be at least 0.0001. Use `update_period`.")
        if self.min_value >= self.max_value:
            raise InputError("`min_value` must be below `max_value`.")
        if self.replay_capacity < self.batch_size:
            raise InputError(f"`replay_capacity` must hold a batch, {self.batch_size} steps.")

    @property
    def atoms(self) -> int:
        return self.c51 or self.quantile or 1

    @property
    def is_implicit(self) -> bool:
        return bool(self.implicit_quantile)

    @property
    def resets(self) -> int:
        """How many there are. A whole period follows the last, so a run ends with a good policy."""
        if not (self.reset_updates and self.anneal_steps):
            return self.reset_updates and MAX_COUNT
        ratio = self.replay_ratio or 1 / self.update_period
        updates = round((self.anneal_steps - self.learning_starts) * ratio)
        return max(0, updates // self.reset_updates - 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecurrenceConfig(QConfig):
    topic: ClassVar[str] = "PQN and R2D2"

    recurrent: bool = setting(
        False, "Add a recurrent layer of `hidden_size` units: a GRU in PQN, and an LSTM in R2D2."
    )
    forget_bias: float = setting(
        0.0,
        "The initial bias of the gate that keeps the recurrent state. A higher one keeps it for "
        "longer.",
        at_least=-10,
        at_most=10,
        needs=lambda c: c.recurrent,
    )

    def _check_parts(self, agent: str) -> None:
        for part in ("noisy", "augment", "spectral_norm"):
            if getattr(self, part):
                raise InputError(f"`{part}` does not combine with {agent}. Set `{part}=False`.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PQNConfig(RecurrenceConfig):
    """Learning from each rollout as it ends, with no replay and no target network."""

    topic: ClassVar[str] = "PQN only"

    rollout_length: int = setting(
        32, "Steps of each environment in a rollout.", at_least=1, at_most=10_000
    )
    epochs: int = setting(2, "Passes over each rollout.", at_least=1, at_most=1000)
    td_lambda: float = setting(0.65, "The λ of Q(λ).", at_least=0, at_most=1)
    overlap: bool = setting(
        False, "Learn from a rollout while the next is collected, so that no core waits."
    )

    def check(self) -> None:
        if not self.recurrent:
            return
        self._check_parts("`recurrent`")
        if self.batch_size % self.rollout_length:
            raise InputError(
                "With `recurrent` a batch holds whole rollouts. Make "
                f"`batch_size={self.batch_size}` a multiple of "
                f"`rollout_length={self.rollout_length}`."
            )
