add_sparse_opt_tablegen(ASPPassesIncGen Passes.td
  "Passes.h.inc -gen-pass-decls -name ASP")
add_sparse_opt_doc(Passes.td transform-passes -gen-pass-doc)
