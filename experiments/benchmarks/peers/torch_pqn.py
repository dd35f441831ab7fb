"""PyTorch's side of `--study=pqn`: a plain loop with the network and the work of CleanRL's PQN.

For each line read it trains for so many steps, in whole rollouts, and prints its steps/s.
"""

import json
import sys
import time
from typing import Any

import numpy as np


class _PQN:
    def __init__(self, work: dict[str, Any]) -> None:
        import envpool
        import torch
        from torch import nn

        self.work, envs, length = work, work["num_envs"], work["rollout_length"]
        torch.set_default_device(work["device"])
        self.pool = envpool.make(**work["envpool_arguments"], env_type="gymnasium", num_envs=envs)
        layers: list[Any] = []
        for channels, features, size, stride, side in (
            (4, 32, 8, 4, 20),
            (32, 64, 4, 2, 9),
            (64, 64, 3, 1, 7),
        ):
            convolution = nn.Conv2d(channels, features, size, stride)
            layers += [convolution, nn.LayerNorm([features, side, side]), nn.ReLU()]
        head = nn.Linear(3136, 512), nn.LayerNorm(512), nn.ReLU()
        self.network = nn.Sequential(
            *layers, nn.Flatten(), *head, nn.Linear(512, self.pool.action_space.n)
        )
        self.optimizer = torch.optim.RAdam(self.network.parameters(), work["learning_rate"])
        self.frames = torch.zeros(length, envs, 4, 84, 84)
        self.actions = torch.zeros(length, envs, dtype=torch.long)
        self.rewards, self.discounts, self.values = torch.zeros(3, length + 1, envs)
        self.seen = torch.as_tensor(self.pool.reset()[0]).float()

    def play(self) -> Any:
        """A rollout, and its Q(λ) returns."""
        import torch

        work, length = self.work, len(self.frames)
        with torch.no_grad():
            for t in range(length):
                self.frames[t], q = self.seen, self.network(self.seen / 255)
                self.values[t], greedy = q.max(dim=1)
                explores = torch.rand(len(q)) < work["epsilon_end"]
                self.actions[t] = torch.where(explores, torch.randint(q.shape[1], [len(q)]), greedy)
                seen, reward, over, *_ = self.pool.step(self.actions[t].cpu().numpy())
                self.seen = torch.as_tensor(seen).float()
                self.rewards[t] = torch.as_tensor(np.sign(reward))
                self.discounts[t] = work["discount"] * torch.as_tensor(~over)
            self.values[length] = self.network(self.seen / 255).amax(dim=1)
        returns = self.values.clone()
        for t in reversed(range(length)):
            ahead = torch.lerp(self.values[t + 1], returns[t + 1], work["td_lambda"])
            returns[t] = self.rewards[t] + self.discounts[t] * ahead
        return returns[:length].flatten()

    def learn(self, returns: Any) -> None:
        import torch

        frames, actions = self.frames.flatten(0, 1), self.actions.flatten()
        for _ in range(self.work["epochs"]):
            for batch in torch.randperm(len(returns)).split(self.work["batch_size"]):
                q = self.network(frames[batch] / 255).gather(1, actions[batch, None])[:, 0]
                self.optimizer.zero_grad()
                (q - returns[batch]).square().mean().backward()
                norm = self.work["max_gradient_norm"]
                torch.nn.utils.clip_grad_norm_(self.network.parameters(), norm)
                self.optimizer.step()


def main() -> None:
    # The peer's packages are absent wherever qdeck's are installed.
    import torch

    agent = _PQN(json.loads(sys.argv[1]))
    print(f"PyTorch {torch.__version__}", flush=True)
    for line in sys.stdin:
        rollouts, start = -(-int(line) // agent.actions.numel()), time.perf_counter()
        for _ in range(rollouts):
            agent.learn(agent.play())
        # Reading a weight waits for the device.
        next(agent.network.parameters()).sum().item()
        print(rollouts * agent.actions.numel() / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main()
