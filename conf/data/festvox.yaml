# A Festvox directory: etc/txt.done.data and wav/.
name: festvox
