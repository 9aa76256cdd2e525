from roideploy._serving.triton import TritonPythonModel  # noqa: F401
