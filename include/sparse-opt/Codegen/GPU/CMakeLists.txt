add_sparse_opt_tablegen(CodegenGPUPassIncGen Passes.td
  "Passes.h.inc -gen-pass-decls -name CodegenGPU")
add_sparse_opt_doc(Passes.td gpu-passes -gen-pass-doc)
