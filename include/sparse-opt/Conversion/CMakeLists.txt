add_sparse_opt_tablegen(ASPConversionPassesIncGen Passes.td
  "Passes.h.inc -gen-pass-decls -name ASPConversion")
add_sparse_opt_doc(Passes.td conversion-passes -gen-pass-doc)
