add_sparse_opt_tablegen(ASPOpsIncGen ASPOps.td
  "ASPDialect.h.inc -gen-dialect-decls -dialect=asp"
  "ASPDialect.cpp.inc -gen-dialect-defs -dialect=asp"
  "ASPOps.h.inc -gen-op-decls"
  "ASPOps.cpp.inc -gen-op-defs")
add_sparse_opt_tablegen(ASPAttrsIncGen ASPAttrs.td
  "ASPEnums.h.inc -gen-enum-decls"
  "ASPAttrs.h.inc -gen-attrdef-decls"
  "ASPEnums.cpp.inc -gen-enum-defs"
  "ASPAttrs.cpp.inc -gen-attrdef-defs")
add_sparse_opt_tablegen(ASPEncodingsIncGen ASPEncodings.td
  "ASPEncodings.h.inc -gen-attr-interface-decls"
  "ASPEncodings.cpp.inc -gen-attr-interface-defs")
add_sparse_opt_tablegen(ASPPackOpIncGen PackOp.td
  "PackOp.h.inc -gen-op-decls"
  "PackOp.cpp.inc -gen-op-defs")
add_sparse_opt_doc(PackOp.td pack-op -gen-op-doc)
add_sparse_opt_tablegen(ASPNormAndRoundOpIncGen NormAndRoundOp.td
  "NormAndRoundOp.h.inc -gen-op-decls"
  "NormAndRoundOp.cpp.inc -gen-op-defs")
add_sparse_opt_doc(NormAndRoundOp.td norm-and-round-op -gen-op-doc)
add_sparse_opt_doc(ASPOps.td dialect -gen-dialect-doc -dialect=asp)
add_sparse_opt_tablegen(ASPQuantizationOpsIncGen QuantizationOps.td
  "QuantizationOps.h.inc -gen-op-decls"
  "QuantizationOps.cpp.inc -gen-op-defs")
add_sparse_opt_doc(QuantizationOps.td quantization-ops -gen-op-doc)
add_sparse_opt_tablegen(ASPTrainingInterfacesIncGen TrainingInterfaces.td
  "TrainingInterfaces.h.inc -gen-op-interface-decls"
  "TrainingInterfaces.cpp.inc -gen-op-interface-defs")
add_sparse_opt_tablegen(ASPTrainingOpsIncGen TrainingOps.td
  "TrainingOps.h.inc -gen-op-decls"
  "TrainingOps.cpp.inc -gen-op-defs")
add_sparse_opt_doc(TrainingOps.td training-ops -gen-op-doc)
