//===- Arrays.cpp - Python arrays as tensors ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// PyTorch's tensors travel as bare DLPack capsules. Its `__dlpack__` protocol
// is written in Python, and would cost more than all the rest of a call.
//
//===----------------------------------------------------------------------===//

#include "Arrays.h"

#include "sparse-opt/Runtime/DLPack.h"

using namespace sparse_opt;
using namespace sparse_opt::python;
namespace nb = nanobind;

/// PyTorch's module if `object` is its tensor. This never imports it.
static nb::object findTorch(nb::handle object) {
  nb::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  if (!torch || torch.is_none() ||
      !nb::isinstance(object, torch.attr("Tensor")))
    return {};
  return nb::borrow(torch);
}

/// NumPy has this type from `ml_dtypes`, and cannot export it.
static bool isNumPyBFloat(nb::handle array) {
  return nb::hasattr(array, "view") && nb::hasattr(array, "dtype") &&
         nb::str(array.attr("dtype")).equal(nb::str("bfloat16"));
}

void BorrowedArrays::add(const std::string &name, nb::handle object) {
  Array &array = arrays.emplace_back();
  bool isBFloat = false;
  if (nb::object found = findTorch(object)) {
    torch = found;
    nb::object toDLPack = torch.attr("to_dlpack");
    if (!nb::try_cast(toDLPack(object), array))
      nb::try_cast(toDLPack(object.attr("contiguous")()), array);
  } else if (!nb::try_cast(object, array) && isNumPyBFloat(object)) {
    isBFloat = nb::try_cast(object.attr("view")("uint16"), array);
  }
  if (!array.is_valid())
    throw nb::type_error(
        Error("'", name,
              "' must be a NumPy or DLPack array of numbers in host ",
              "memory, but this ", nb::inst_name(object).c_str(), " is not")
            .what());

  TensorView view = {isBFloat ? DType::BF16 : fromDLPack(array.dtype(), name),
                     {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                     array.data()};
  if (!tensors.emplace(name, std::move(view)).second)
    throw nb::type_error(Error("'", name, "' is given twice").what());
}

template <typename... Framework>
static nb::object wrap(const TensorView &tensor, DType dtype,
                       nb::handle owner) {
  std::vector<size_t> shape(tensor.shape.begin(), tensor.shape.end());
  return nb::cast(nb::ndarray<Framework...>(
      const_cast<void *>(tensor.data), shape.size(), shape.data(), owner,
      /*strides=*/nullptr, toDLPack<nb::dlpack::dtype>(dtype)));
}

using Owner = std::shared_ptr<const void>;

ArraySharer::ArraySharer(Owner owner, nb::handle torch)
    : owner(new Owner(std::move(owner)),
            [](void *held) noexcept { delete static_cast<Owner *>(held); }),
      torch(torch) {}

nb::object ArraySharer::share(const TensorView &tensor) const {
  if (torch)
    return torch.attr("from_dlpack")(wrap(tensor, tensor.dtype, owner));
  if (tensor.dtype != DType::BF16)
    return wrap<nb::numpy>(tensor, tensor.dtype, owner);
  return wrap<nb::numpy>(tensor, DType::U16, owner)
      .attr("view")(nb::module_::import_("ml_dtypes").attr("bfloat16"));
}
