add_sparse_opt_tablegen(ASPQuantizationPassesIncGen Passes.td
  "Passes.h.inc -gen-pass-decls -name ASPQuantization")
add_sparse_opt_doc(Passes.td quantization-passes -gen-pass-doc)
