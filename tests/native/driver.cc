// Serves the C API over stdin and stdout, so that the Python tests can run builds that Python
// cannot load: under sanitizers, on an emulated CPU, or with the CUDA kernels run on the host.
// tests/support/driver.py is the other end. Each tensor is an allocation of exactly its own size.
// The workspace is the preferred one, unless DRIVER_LEAST_WORKSPACE is set.
#include <cstdio>
#include <cstdlib>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#include "../../plugins/common/operator.h"
#include "wire.h"

namespace {

using namespace roideploy::plugin;
using namespace roideploy::wire;

void serve(const std::string& name) {
  const std::vector<Attribute> attributes = read_attributes();
  RoideployThreads threads{nullptr, uint32_t(read_int())};
  RoideployContext context{};
  context.device = int32_t(read_int());
  context.deterministic = int32_t(read_int());
  context.parallel_for = roideploy_threads_parallel_for;
  context.pool = &threads;
  const Tensors inputs = read_tensors();
  const Tensors incoming = read_tensors();  // the output's gradient, for a backward pass
  const Tensors gradients = read_tensors();

  answer([&] {
    RoideployDescription description{};
    description.name = name.c_str();
    const Operator op = create(description, attributes);
    const RoideployTensor* given = inputs.views.data();
    const size_t count = inputs.views.size();
    if (!incoming.views.empty()) {
      call(roideploy_backward, op.get(), given, count, incoming.views.data(),
           gradients.views.data(), &context);
      return write_results(gradients);
    }
    RoideployTensor shape;
    call(roideploy_infer, op.get(), given, count, &shape);
    call(
        std::getenv("DRIVER_LEAST_WORKSPACE") ? roideploy_workspace : roideploy_preferred_workspace,
        op.get(), given, count, &context.workspace_bytes);
    const Tensors output = allocate(shape);
    std::vector<char> workspace(context.workspace_bytes, char(0xA5));
    context.workspace = workspace.data();
    call(roideploy_forward, op.get(), given, count, output.views.data(), &context);
    write_results(output);
  });
}

}  // namespace

int main() {
#ifdef _WIN32
  for (FILE* stream : {stdin, stdout}) _setmode(_fileno(stream), _O_BINARY);
#endif
  RoideployInfo info;
  call(roideploy_info, &info);
  write_text(info.cpu_isa);
  std::fflush(stdout);
  for (;;) serve(read_text());
}
