"""Speaker identification with one Gaussian mixture model per speaker."""

from speechlab.core.tasks import Task

TASK = Task(
    predictor="speechlab.speaker_id.predictor:Identifier",
    module="speechlab.speaker_id.module:IdentificationModule",
    datamodule="speechlab.speaker_id.datamodule:IdentificationData",
    one_process=True,
    export="speechlab.speaker_id.export:export_identifier",
    components={"embedding": "speechlab.embedding.loading:resolve_embedding"},
    path_keys=("embedding.model_path",),
)
