"""An exported extractor, which needs only onnxruntime and numpy. An export contains a copy."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from speechlab.extraction.runtime.inference import InferencePipeline
from speechlab.extraction.runtime.presence import PresenceDetector


class Extractor:
    """Runs the ONNX graphs that `speechlab export` wrote to `directory`."""

    def __init__(self, directory: str | Path) -> None:
        settings = json.loads(Path(directory, "settings.json").read_text())
        names = ["separate", "embed", "describe"]
        names += ["pretrained"] if settings["embedding_size"] else []
        sessions = {
            name: onnxruntime.InferenceSession(Path(directory, f"{name}.onnx")) for name in names
        }

        def run_graph(name: str, samples: np.ndarray) -> list[np.ndarray]:
            return sessions[name].run(None, {"samples": samples})

        self.sample_rate = settings["sample_rate"]
        self.pipeline = InferencePipeline(
            self.sample_rate,
            settings["block"],
            PresenceDetector(**settings["rules"]),
            lambda samples: run_graph("separate", samples)[0],
            partial(run_graph, "embed"),
            partial(run_graph, "describe"),
            settings["embedding_size"],
            lambda waveforms: np.concatenate([run_graph("pretrained", w)[0] for w in waveforms]),
        )

    def __call__(
        self, mixture: np.ndarray, enrolment: np.ndarray, threshold: float = 0.5
    ) -> np.ndarray:
        """Return the enrolled speaker's waveform, zero where the presence is below `threshold`.

        The inputs and the result are mono float32 at `sample_rate`.
        """
        return self.pipeline.extract_target(mixture, [enrolment], threshold)
