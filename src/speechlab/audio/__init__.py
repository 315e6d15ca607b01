"""Audio input and output, features and augmentation."""
