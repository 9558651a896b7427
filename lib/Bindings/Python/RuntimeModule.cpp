//===- RuntimeModule.cpp - sparse_opt._runtime ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Loads and calls models. This module needs no LLVM. `_runtime.pyi` has its
// types.
//
//===----------------------------------------------------------------------===//

#include "Arrays.h"
#include "NativeWork.h"
#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/Safetensors.h"
#include "sparse-opt/Runtime/Session.h"
#include "sparse-opt/Version.h"

#include <cstring>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

using namespace sparse_opt;
using namespace sparse_opt::python;
namespace fs = std::filesystem;
namespace nb = nanobind;

static void load(Session *self, const fs::path &folder, int numThreads,
                 bool emulate) {
  nb::gil_scoped_release unlocked;
  new (self) Session(Model(folder, {.emulate = emulate}), numThreads);
}

static void addAll(BorrowedArrays &arrays, const nb::dict &named) {
  for (auto [name, array] : named)
    arrays.add(nb::str(name).c_str(), array);
}

static nb::dict run(const Session &session, const nb::tuple &positional,
                    const nb::dict &named, std::string_view entry) {
  const Manifest::EntryPoint &signature =
      session.getModel().getEntryPoint(entry);
  if (positional.size() > signature.inputs.size())
    throw nb::type_error(Error("the model takes ", signature.inputs.size(),
                               " inputs, but got ", positional.size())
                             .what());
  BorrowedArrays inputs;
  for (size_t index = 0; index < positional.size(); ++index)
    inputs.add(signature.inputs[index].name, positional[index]);
  addAll(inputs, named);

  std::shared_ptr<const Results> results;
  NativeWork().run([&] { results = session.run(inputs.getTensors(), entry); });

  ArraySharer sharer(results, inputs.getTorch());
  nb::dict outputs;
  for (const Manifest::Output &output : signature.outputs)
    outputs[nb::str(output.name.c_str())] =
        sharer.share(results->getTensors().at(output.name));
  return outputs;
}

/// Lists the names of the inputs or the outputs.
template <auto Ports>
static nb::list listNames(const Session &session) {
  nb::list names;
  for (const auto &port : session.getModel().getEntryPoint().*Ports)
    names.append(port.name);
  return names;
}

static void writeTensors(const fs::path &path, const nb::dict &named) {
  BorrowedArrays arrays;
  addAll(arrays, named);
  nb::gil_scoped_release unlocked;
  writeSafetensors(path, arrays.getTensors());
}

/// Copies, as the file's mapping is read-only and not aligned.
static nb::dict readTensors(const fs::path &path, nb::handle torch) {
  SafetensorsFile file(path);
  nb::dict arrays;
  for (auto [name, tensor] : file.getTensors()) {
    auto buffer = std::make_shared<HostBuffer>();
    int64_t size = tensor.getByteSize();
    tensor.data = std::memcpy(buffer->reserve(size), tensor.data, size);
    arrays[nb::str(name.c_str())] = ArraySharer(buffer, torch).share(tensor);
  }
  return arrays;
}

NB_MODULE(_runtime, module) {
  module.attr("VERSION") = SPARSE_OPT_VERSION;
  nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  error.attr("__module__") = "sparse_opt";
  error.attr("__doc__") = "A model cannot be compiled, trained, loaded or run.";

  nb::class_<Session>(module, "Session")
      .def("__init__", load)
      .def("run", run)
      .def("list_inputs", listNames<&Manifest::EntryPoint::inputs>)
      .def("list_outputs", listNames<&Manifest::EntryPoint::outputs>);
  module.def("write_tensors", writeTensors);
  module.def("read_torch_tensors", [](const fs::path &path) {
    return readTensors(path, nb::module_::import_("torch"));
  });
}
