"""Layers, convolutions and torsos that several agents share."""
