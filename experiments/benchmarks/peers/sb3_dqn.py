"""Stable-Baselines3's side of `--study=speed`.

For each line read it trains for so many steps, and prints its steps/s.
"""

import json
import sys
import time


def main() -> None:
    # The peer's packages are absent wherever qdeck's are installed.
    import ale_py  # noqa: F401  (Registers the games.)
    import stable_baselines3
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    work = json.loads(sys.argv[1])
    model = stable_baselines3.DQN(
        "CnnPolicy",
        VecFrameStack(make_atari_env(f"{work['env']}NoFrameskip-v4", seed=0), 4),
        batch_size=work["batch_size"],
        train_freq=work["update_period"],
        buffer_size=work["replay_capacity"],
        learning_starts=work["learning_starts"],
        target_update_interval=work["target_period"],
        exploration_initial_eps=work["epsilon_end"],
        exploration_final_eps=work["epsilon_end"],
        seed=0,
        device=work["device"],
    )
    if model.device.type != work["device"]:
        sys.exit("Its PyTorch cannot use the GPU.")
    model.learn(work["learning_starts"] + 100)
    print(f"Stable-Baselines3 {stable_baselines3.__version__}", flush=True)
    for line in sys.stdin:
        steps, start = int(line) + -int(line) % work["update_period"], time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        print(steps / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main()
