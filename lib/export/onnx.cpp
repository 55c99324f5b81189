#include <filesystem>

#include "lib/base/log.h"
#include "lib/export/features.h"
#include "lib/export/formats.h"
#include "lib/export/onnx_network.h"

namespace embtrain {
namespace {

// A little under what Protocol Buffers can parse.
constexpr int64_t kLargestFile = 2'000'000'000;
// Lets runtimes map external tensors on every system.
constexpr int64_t kExternalAlignment = 64 << 10;

// Field numbers from onnx.proto.
namespace model_field {
constexpr int ir_version = 1, producer_name = 2, model_version = 5, graph = 7, opset_import = 8,
              metadata_props = 14;
}
constexpr int kExternalDataField = 13, kDataLocationField = 14;

Proto describe(const ArraySpec& spec) {
  const OnnxType type = spec.type == ArrayType::fp16   ? OnnxType::fp16
                        : spec.type == ArrayType::bf16 ? OnnxType::bf16
                                                       : OnnxType::fp32;
  return onnx_tensor(spec.name, type, spec.shape);
}

// An initializer of the graph, up to where its data begin.
std::string inline_prefix(const ArraySpec& spec) {
  const Proto tensor = describe(spec).begin(kOnnxRawDataField, spec.bytes());
  return Proto().begin(kOnnxInitializerField, tensor.size() + spec.bytes()).bytes() + tensor.bytes();
}

// Everything before the graph's bytes, which end the file.
Proto model_prefix(const ExportContents& contents, int64_t graph_bytes) {
  return Proto()
      .number(model_field::ir_version, 8)
      .text(model_field::producer_name, "embtrain")
      .number(model_field::model_version, contents.checkpoint.info().step)
      .message(model_field::opset_import, Proto().text(1, "").number(2, kOnnxOpset))
      .message(model_field::metadata_props,
               Proto().text(1, kFeaturesKey).text(2, describe_features(contents)))
      .begin(model_field::graph, graph_bytes);
}

// Writes the tensors to a file of their own, and adds to the graph where they lie.
void write_external(ExportContents& contents, const std::string& location, File file, Proto& graph) {
  int64_t offset = 0;
  for (ExportedTensor& tensor : contents.tensors) {
    offset = round_up(offset, kExternalAlignment);
    Proto initializer = describe(tensor.spec);
    const auto add = [&](std::string_view key, const std::string& value) {
      initializer.message(kExternalDataField, Proto().text(1, key).text(2, value));
    };
    add("location", location);
    add("offset", std::to_string(offset));
    add("length", std::to_string(tensor.spec.bytes()));
    graph.message(kOnnxInitializerField, initializer.number(kDataLocationField, 1));
    contents.stream(tensor, [&](std::span<const std::byte> bytes) {
      file.write_at(offset, bytes);
      offset += std::ssize(bytes);
    });
  }
}

}  // namespace

void export_onnx(ExportContents& contents, const std::string& path) {
  Proto graph = build_onnx_network(contents.checkpoint.info()).proto();
  int64_t graph_bytes = graph.size();
  for (const ExportedTensor& tensor : contents.tensors)
    graph_bytes += std::ssize(inline_prefix(tensor.spec)) + tensor.spec.bytes();

  PendingOutput output(path);
  File file(output.temporary_path(), File::Mode::create);
  if (graph_bytes <= kLargestFile) {
    file.write(model_prefix(contents, graph_bytes).bytes() + graph.bytes());
    for (ExportedTensor& tensor : contents.tensors) {
      file.write(inline_prefix(tensor.spec));
      contents.stream(tensor, [&](std::span<const std::byte> bytes) { file.write(bytes); });
    }
  } else {
    const std::string data_path = path + ".data";
    PendingOutput data(data_path);
    write_external(contents, std::filesystem::path(data_path).filename(),
                   File(data.temporary_path(), File::Mode::create), graph);
    file.write(model_prefix(contents, graph.size()).bytes() + graph.bytes());
    file.sync();
    data.publish();
    note("the model is above 2 GB, so its weights are in {}; keep the two files together", data_path);
  }
  output.publish();
}

}  // namespace embtrain
