# No pretrained speaker embedding, and so no download, unless model_path is set.
name: none
model_path: null # an ONNX file of the WeSpeaker and 3D-Speaker contract, to use instead of a download
