"""Where experience comes from."""

from envs.worlds import opengl

opengl.load()
