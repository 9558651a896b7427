add_sparse_opt_tablegen(CodegenCommonPassIncGen Passes.td
  "Passes.h.inc -gen-pass-decls -name CodegenCommon")
add_sparse_opt_doc(Passes.td codegen-passes -gen-pass-doc)
