// The tensors that a .pt2 archive stores.
#pragma once

#include "data/formats/zip.h"
#include "graph/import/mapped_records.h"
#include "graph/import/pt2/program.h"

namespace mpsrun::pt2 {

// By their path in the model, such as "encoder.0.weight".
using Weights = std::map<std::string, at::Tensor>;

// On the CPU. Tied weights are one tensor, and views share their memory. Throws BadModelFile and ZipError.
Weights read_weights(const ZipReader& archive, const MappedRecords& mapped, const StoredTensors& stored);

}  // namespace mpsrun::pt2
