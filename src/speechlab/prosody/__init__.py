"""Prosody as a Superposition of Functional Contours (Bailly and Holm, 2005)."""

from speechlab.core.tasks import Task

TASK = Task(
    predictor="speechlab.prosody.predictor:ProsodyModel",
    module="speechlab.prosody.module:ProsodyModule",
    datamodule="speechlab.prosody.datamodule:ProsodyData",
    one_process=True,
    path_keys=("data.preset",),
    bound_data_keys=(),
    training_data_keys=("preset", "pitch", "pitch_points"),  # the checkpoint contains them
    unused_keys={"data.sample_rate": "pitch extraction does not depend on it"},
)
