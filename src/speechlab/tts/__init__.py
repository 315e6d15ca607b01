"""Text-to-speech for any written language, with a random-forest or a neural acoustic model."""

from speechlab.core.tasks import Task

_PATH_KEYS = ("data.respellings", "data.lexicon", "data.recogniser")
_FREE_TEXT_KEYS = ("data.speaker", "data.licence", "data.consent", "data.extra_letters")
_BOUND_DATA_KEYS = ("sample_rate", "cepstral_order", "extra_letters", "case_sensitive")
_CORPUS_DATA_KEYS = ("speaker", "respellings", "lexicon", "recogniser")
_TRAINING_DATA_KEYS = ("licence", "consent", "batch_s", "lexicon")
_UNUSED_KEYS = {"data.orthography": "the run derives it from the corpus"}

FOREST = Task(
    predictor="speechlab.tts.models.forest:ForestVoice",
    module="speechlab.tts.module:ForestModule",
    datamodule="speechlab.tts.datamodule:VoiceData",
    one_process=True,
    path_keys=_PATH_KEYS,
    free_text_keys=_FREE_TEXT_KEYS,
    bound_data_keys=_BOUND_DATA_KEYS,
    corpus_data_keys=_CORPUS_DATA_KEYS,
    training_data_keys=_TRAINING_DATA_KEYS,
    unused_keys={
        **_UNUSED_KEYS,
        **dict.fromkeys(("data.batch_s", "task.average_share"), "one step fits all trees"),
    },
)
NEURAL = Task(
    predictor="speechlab.tts.models.neural:NeuralVoice",
    module="speechlab.tts.neural_module:NeuralModule",
    datamodule="speechlab.tts.datamodule:VoiceData",
    export="speechlab.tts.export:export_voice",
    path_keys=_PATH_KEYS,
    free_text_keys=_FREE_TEXT_KEYS,
    bound_data_keys=_BOUND_DATA_KEYS,
    corpus_data_keys=_CORPUS_DATA_KEYS,
    training_data_keys=_TRAINING_DATA_KEYS,
    unused_keys=_UNUSED_KEYS,
)
