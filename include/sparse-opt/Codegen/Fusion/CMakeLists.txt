add_sparse_opt_tablegen(SparseOptFusionIncGen Passes.td
  "Passes.h.inc -gen-pass-decls -name FusionImpl")
add_sparse_opt_doc(Passes.td fusion-passes -gen-pass-doc)
