add_sparse_opt_tablegen(CodegenCPUPassIncGen Passes.td
  "Passes.h.inc -gen-pass-decls -name CodegenCPU")
add_sparse_opt_doc(Passes.td cpu-passes -gen-pass-doc)
