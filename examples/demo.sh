#!/usr/bin/env bash
# The steps of `make demo`, which runs this from the repository's root. It replaces build/demo.
set -euo pipefail
out=build/demo
shapes=examples/shapes

heading() { printf '\n== %s\n' "$*"; }
run() { printf '\n$ %s\n' "$*" && "$@"; }

rm -rf $out
mkdir -p $out

heading "1/7 Generate annotated pictures: some to calibrate int8 with, and others to measure on"
run python $shapes/pictures.py $out/calibration --count 50
run python $shapes/pictures.py $out/validation --count 100 --first 1000

heading "2/7 Export a tiny trained Mask R-CNN to one ONNX file, and check it against PyTorch"
run roideploy export $shapes/model.py:build --weights $shapes/weights.safetensors \
  --classes $shapes/classes.txt --example $shapes/photo.jpg --exporter torchscript -o $out/model.onnx

heading "3/7 Draw what the file finds in a photo"
run roideploy detect $out/model.onnx $shapes/photo.jpg -o $out/results

heading "4/7 Quantise it to int8"
run roideploy quantize $out/model.onnx -o $out/int8.onnx \
  --annotations $out/calibration/annotations.json --images $out/calibration/photos

heading "5/7 Compare the accuracy and the speed of the two files"
run roideploy eval $out/model.onnx $out/int8.onnx \
  --annotations $out/validation/annotations.json --images $out/validation/photos
run roideploy bench $out/model.onnx $out/int8.onnx --images $out/validation/photos --seconds 2

heading "6/7 Export a model that is no detector: a pretrained ResNet-18 that labels given boxes"
run python examples/label_regions.py $out

heading "7/7 Time RoIAlign alone, at the sizes of a full Mask R-CNN, beside other libraries"
run roideploy bench fpn-box

heading "Done. The pictures are $out/results/photo.detected.jpg and $out/regions.png."
