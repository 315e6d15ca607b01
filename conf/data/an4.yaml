# AN4: English letters, numbers and commands. speechlab download an4
name: an4
