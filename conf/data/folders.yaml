# One directory of recordings per speaker.
name: folders
