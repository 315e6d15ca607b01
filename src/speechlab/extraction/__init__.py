"""Target speaker extraction, with silence where the target speaker is absent."""

from speechlab.core.tasks import Task

TASK = Task(
    predictor="speechlab.extraction.predictor:Extractor",
    module="speechlab.extraction.module:ExtractionModule",
    datamodule="speechlab.extraction.datamodule:ExtractionData",
    export="speechlab.extraction.export:export_extractor",
    training_data_keys=("batch_size", "crop_s", "composition", "mixing", "val_mixtures", "lists"),
    corpus_specific_keys={"data.lists": "extraction_lists"},
    components={"embedding": "speechlab.embedding.loading:resolve_embedding"},
    can_recalibrate=True,
    path_keys=("embedding.model_path",),
)
