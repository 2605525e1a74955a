// Built as an empty libtorch_python. Operator libraries from pip, torchvision's among them, name that library
// without using it, and the real one loads only inside a Python process.
