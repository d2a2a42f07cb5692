// Runs a model or a saved engine on zeros, with 1 for each free size, and prints the shapes of its outputs.
#include <cstring>
#include <iostream>
#include <smelt/engine.hpp>
#include <span>

namespace {

smelt::Tensor zeros_for(const smelt::Port& port) {
  if (!port.shape || port.is_sequence) throw smelt::Error(smelt::ErrorKind::Usage, port.name + " has no plain shape");
  smelt::Dims shape;
  for (const smelt::PortDim& dim : *port.shape) shape.push_back(dim.size < 0 ? 1 : dim.size);
  smelt::Tensor tensor(port.dtype, shape);
  if (port.dtype != smelt::DType::String) std::memset(tensor.data(), 0, tensor.byte_count());
  return tensor;
}

void run(const std::filesystem::path& path) {
  const smelt::Engine engine = smelt::is_engine_file(path) ? smelt::load(path) : smelt::build(path);
  smelt::Feeds feeds;
  for (const smelt::Port& port : engine.inputs()) {
    if (!port.has_default) feeds[port.name] = zeros_for(port);
  }
  smelt::Context context = engine.create_context();
  const std::vector<smelt::Value> outputs = context.run(feeds);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto* tensor = std::get_if<smelt::Tensor>(&outputs[i]);
    std::cout << engine.outputs()[i].name << ": "
              << (tensor != nullptr ? smelt::to_string(tensor->shape()) : "no tensor") << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::span arguments(argv, static_cast<std::size_t>(argc));
  if (arguments.size() != 2) {
    std::cerr << "usage: run_model MODEL\n";
    return 2;
  }
  try {
    run(arguments[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
