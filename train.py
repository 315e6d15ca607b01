from speechlab.cli.launch.hydra_main import launch_training

if __name__ == "__main__":
    launch_training()
