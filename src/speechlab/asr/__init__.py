"""Speech recognition with a WaveNet and CTC."""

from speechlab.core.tasks import Task

TASK = Task(
    predictor="speechlab.asr.predictor:Recogniser",
    module="speechlab.asr.module:RecognitionModule",
    datamodule="speechlab.asr.datamodule:RecognitionData",
    export="speechlab.asr.export:export_recogniser",
    components={"frontend": "speechlab.asr.encoders.loading:resolve_frontend"},
    path_keys=("data.lm_text",),
    bound_data_keys=("sample_rate", "units", "writes", "extra_letters", "case_sensitive"),
    free_text_keys=("data.extra_letters", "frontend.model_id"),
    dependent_data_keys={"writes": ("units", "lm_text")},
    frozen_data_keys=("lm_text", "lm_order"),  # the checkpoint contains the language model
    training_data_keys=("augment", "max_duration_s", "num_workers"),
    unused_keys={"data.orthography": "the run derives it from the corpus"},
)
