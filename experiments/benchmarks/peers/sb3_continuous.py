"""The side of Stable-Baselines3, or of SBX, in `--study=sac` and `--study=ppo`.

It steps EnvPool's environments, as qdeck does. For each line read it trains for so many steps, and
prints its steps/s. For 0 it prints its peak memory in bytes.
"""

import importlib
import json
import resource
import sys
import time
from typing import Any


def _environments(work: dict[str, Any]) -> Any:
    # The peer's packages are absent wherever qdeck's are installed.
    import envpool
    import numpy as np
    from stable_baselines3.common.vec_env import VecEnv, VecNormalize

    pool = envpool.make(work["env"], env_type="gymnasium", num_envs=work["num_envs"], seed=0)

    def step(action: Any) -> Any:
        seen, reward, terminated, truncated, _ = pool.step(action)
        ended, infos = terminated | truncated, [{} for _ in seen]  # type: ignore[var-annotated]
        for index in np.flatnonzero(ended):
            infos[index]["terminal_observation"] = seen[index].copy()
            infos[index]["TimeLimit.truncated"] = not terminated[index]
            seen[index] = pool.reset(np.array([index], np.int32))[0][0]
        return seen, reward, ended, infos

    methods: Any = dict.fromkeys(
        VecEnv.__abstractmethods__, lambda self, *_, **__: [None] * len(pool)
    )
    methods |= {"reset": lambda _: pool.reset()[0]}
    methods["step_async"] = lambda self, action: setattr(self, "action", action)
    methods["step_wait"] = lambda self: step(self.action)
    envs = type("Pool", (VecEnv,), methods)(len(pool), pool.observation_space, pool.action_space)
    return VecNormalize(envs) if work["normalize_observations"] else envs


def main() -> None:
    work = json.loads(sys.argv[1])
    library = importlib.import_module(work["library"])
    shared = {"batch_size": work["batch_size"], "learning_rate": work["learning_rate"], "seed": 0}
    shared |= {"policy_kwargs": {"net_arch": [work["hidden_size"]] * 2}, "device": work["device"]}
    if work["experiment"] == "sac":
        own = {"buffer_size": work["replay_capacity"], "learning_starts": work["learning_starts"]}
        first = work["learning_starts"] + 20
    else:
        own = {"n_steps": work["rollout_length"], "n_epochs": work["epochs"]}
        first = 1
    model = getattr(library, work["experiment"].upper())(
        "MlpPolicy", _environments(work), **shared, **own
    )
    model.learn(first)
    print(f"{work['name']} {library.__version__}", flush=True)
    for line in sys.stdin:
        if not int(line):
            print(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, flush=True)
            continue
        before, start = model.num_timesteps, time.perf_counter()
        model.learn(int(line), reset_num_timesteps=False)
        print((model.num_timesteps - before) / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main()
