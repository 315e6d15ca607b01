from speechlab.cli.launch.hydra_main import launch_evaluation

if __name__ == "__main__":
    launch_evaluation()
