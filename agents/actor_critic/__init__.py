"""Agents with a policy of their own: SAC and PPO."""

from agents.actor_critic.ppo import PPO, PPOConfig
from agents.actor_critic.sac import SAC, SACConfig

__all__ = ["PPO", "SAC", "PPOConfig", "SACConfig"]
