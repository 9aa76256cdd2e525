// Runs a model with roideploy's nodes in ONNX Runtime, with no Python.
//
//   c++ -std=c++17 main.cc -I ONNXRUNTIME/include -L ONNXRUNTIME/lib -lonnxruntime -o pool
//   ./pool libroideploy_ort.so model.onnx
//
// The model takes `features` [1,1,4,4] and `rois` [1,5], and returns `output`.
#include <onnxruntime_cxx_api.h>

#include <iostream>
#include <numeric>
#include <vector>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: " << argv[0] << " libroideploy_ort.so MODEL.onnx\n";
    return 2;
  }
  Ort::Env environment;
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(argv[1]);  // the one line that roideploy needs
  Ort::Session session(environment, argv[2], options);

  std::vector<float> features(16), rois{0, 1, 1, 3, 3};
  std::iota(features.begin(), features.end(), 0.0f);
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const auto tensor = [&](std::vector<float>& data, std::vector<int64_t> shape) {
    return Ort::Value::CreateTensor(memory, data.data(), data.size(), shape.data(), shape.size());
  };
  const Ort::Value inputs[] = {tensor(features, {1, 1, 4, 4}), tensor(rois, {1, 5})};
  const char* input_names[] = {"features", "rois"};
  const char* output_name = "output";
  const auto outputs = session.Run(Ort::RunOptions(), input_names, inputs, 2, &output_name, 1);

  const size_t count = outputs[0].GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t i = 0; i < count; ++i) std::cout << outputs[0].GetTensorData<float>()[i] << "\n";
} catch (const Ort::Exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
