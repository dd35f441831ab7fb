"""Where experience comes from."""

from envs import opengl

opengl.load()
