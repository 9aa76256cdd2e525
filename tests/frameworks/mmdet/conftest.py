from roideploy_export._detectors.adapters.openmmlab import import_framework

import_framework("mmrotate")
