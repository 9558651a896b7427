add_sparse_opt_tablegen(ASPTrainingPassesIncGen Passes.td
  "Passes.h.inc -gen-pass-decls -name ASPTraining")
add_sparse_opt_doc(Passes.td training-pass-reference -gen-pass-doc)
