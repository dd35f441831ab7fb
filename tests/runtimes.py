"""Runs exported policies as their users do, with none of qdeck's code."""

import numpy as np

FORMATS = ("saved_model", "onnx", "tflite")


def q_values(format, path):
    """A function from the emulator's observations to Q-values."""
    if format == "onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        return lambda x: session.run(["output"], {"input": _scaled(x)})[0]
    if format == "tflite":
        from ai_edge_litert.interpreter import Interpreter

        serve = Interpreter(str(path)).get_signature_runner("serving_default")
    else:
        import tensorflow as tf

        serve = tf.saved_model.load(str(path)).signatures["serving_default"]

    def run(observation):
        outputs = serve(observation=observation)
        np.testing.assert_array_equal(outputs["action"], np.argmax(outputs["q_values"], axis=1))
        return np.asarray(outputs["q_values"])

    return run


def _scaled(x):
    return x / np.float32(255) if x.dtype == np.uint8 else x
