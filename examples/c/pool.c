/* Pools one box through the C API alone. */
#include <roideploy/roideploy.h>
#include <stdio.h>

int main(void) {
  float features[16], rois[] = {0, 1, 1, 3, 3}, pooled[4];
  for (int i = 0; i < 16; ++i) features[i] = (float)i;
  const RoideployAttribute attributes[] = {{.name = "output_height", .integer = 2},
                                           {.name = "output_width", .integer = 2},
                                           {.name = "aligned", .integer = 1}};
  const RoideployTensor inputs[] = {{features, ROIDEPLOY_FLOAT32, 4, {1, 1, 4, 4}, {16, 16, 4, 1}},
                                    {rois, ROIDEPLOY_FLOAT32, 2, {1, 5}, {5, 1}}};
  const RoideployContext context = {0};

  RoideployOperator* op;
  RoideployTensor output;
  RoideployError error;
  int failed = roideploy_create("RoIAlign", attributes, 3, &op, &error) ||
               roideploy_infer(op, inputs, 2, &output, &error);
  output.data = pooled;
  failed = failed || roideploy_forward(op, inputs, 2, &output, &context, &error);
  roideploy_destroy(op);
  if (failed) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  printf("%g %g %g %g\n", pooled[0], pooled[1], pooled[2], pooled[3]);
}
