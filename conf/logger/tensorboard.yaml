# Writes to tensorboard/version_0 in the run directory. Needs: pip install 'speechlab[tensorboard]'
tensorboard: true
