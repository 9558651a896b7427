//===- SharedLibrary.cpp - Compiles host code to a library ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/Common/SharedLibrary.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace mlir::asp;

HostProcessor HostProcessor::getBaseline() {
  return {llvm::sys::getProcessTriple(), "generic", {}};
}

HostProcessor HostProcessor::getNative() {
  HostProcessor processor = getBaseline();
  processor.tuning = llvm::sys::getHostCPUName();
  // Only what kernels gain from, so that they run on as many machines as can
  // be.
  llvm::StringMap<bool> present = llvm::sys::getHostCPUFeatures();
  for (StringRef feature :
       {"sse4.2", "avx", "avx2", "fma", "f16c", "avx512f", "avx512vl",
        "avx512bw", "avx512dq", "avxvnni", "avx512vnni", "neon", "dotprod"})
    if (present.lookup(feature))
      processor.features.push_back(feature.str());
  return processor;
}

static std::unique_ptr<llvm::Module> translate(ModuleOp module,
                                               llvm::LLVMContext &context) {
  registerBuiltinDialectTranslation(*module.getContext());
  registerLLVMDialectTranslation(*module.getContext());
  OwningOpRef<ModuleOp> code = ModuleOp::create(module.getLoc());
  for (Operation &op : *module.getBody())
    if (isa<LLVM::LLVMDialect>(op.getDialect()))
      code->push_back(op.clone());
  return translateModuleToLLVMIR(*code, context, "model");
}

/// Tasks keep large panels on the stack, and must not step over its guard.
static void probeStack(llvm::Function &function) {
  function.addFnAttr("probe-stack", "inline-asm");
  // On x86 the probing loop overwrites r11, which can be live if LLVM sinks the
  // prologue into the function. Touching the frame at once keeps it on top.
  llvm::BasicBlock &entry = function.getEntryBlock();
  llvm::IRBuilder<> builder(&entry, entry.begin());
  builder.CreateStore(builder.getInt8(0),
                      builder.CreateAlloca(builder.getInt8Ty()),
                      /*isVolatile=*/true);
}

static void runOptimizer(llvm::Module &module, llvm::TargetMachine &machine) {
  // The generators have vectorised and unrolled to fit the registers.
  llvm::PipelineTuningOptions tuning;
  tuning.LoopInterleaving = tuning.LoopVectorization = false;
  tuning.LoopUnrolling = tuning.SLPVectorization = false;

  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine, tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2)
      .run(module, modules);
}

/// LLVM calls this function even to move a `bf16` between blocks, and no
/// library that a model links with has it.
static void defineBFloatRounding(llvm::Module &module) {
  llvm::IRBuilder<> b(module.getContext());
  auto *function = llvm::Function::Create(
      llvm::FunctionType::get(b.getBFloatTy(), b.getFloatTy(),
                              /*isVarArg=*/false),
      llvm::Function::ExternalLinkage, "__truncsfbf2", module);
  function->setVisibility(llvm::Function::HiddenVisibility);
  b.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", function));

  llvm::Value *number = function->getArg(0);
  llvm::Value *bits = b.CreateBitCast(number, b.getInt32Ty());
  llvm::Value *isOdd = b.CreateAnd(b.CreateLShr(bits, 16), 1);
  llvm::Value *rounded =
      b.CreateAdd(bits, b.CreateAdd(isOdd, b.getInt32(0x7fff)));
  llvm::Value *quiet = b.CreateOr(bits, 1 << 22);
  bits = b.CreateSelect(b.CreateFCmpUNO(number, number), quiet, rounded);
  b.CreateRet(b.CreateBitCast(
      b.CreateTrunc(b.CreateLShr(bits, 16), b.getInt16Ty()), b.getBFloatTy()));
}

static LogicalResult emitObject(ModuleOp module, const HostProcessor &processor,
                                StringRef path, bool optimize) {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  llvm::Triple triple(processor.triple);
  std::string error;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, error);
  if (!target)
    return emitError(module.getLoc(), error);

  std::string features = llvm::join(
      llvm::map_range(processor.features,
                      [](const std::string &name) { return "+" + name; }),
      ",");
  std::unique_ptr<llvm::TargetMachine> machine(target->createTargetMachine(
      triple, /*CPU=*/"", features, llvm::TargetOptions(), llvm::Reloc::PIC_));
  if (!optimize)
    machine->setOptLevel(llvm::CodeGenOptLevel::None);

  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code = translate(module, context);
  if (!code)
    return failure();
  code->setTargetTriple(triple);
  code->setDataLayout(machine->createDataLayout());
  for (llvm::Function &function : *code) {
    if (function.isDeclaration())
      continue;
    function.addFnAttr("tune-cpu", processor.tuning);
    probeStack(function);
  }
  if (optimize)
    runOptimizer(*code, *machine);
  defineBFloatRounding(*code);

  std::error_code status;
  llvm::raw_fd_ostream stream(path, status);
  if (!status) {
    llvm::legacy::PassManager passes;
    machine->addPassesToEmitFile(passes, stream, /*DwoOut=*/nullptr,
                                 llvm::CodeGenFileType::ObjectFile);
    passes.run(*code);
    stream.close();
    status = stream.error();
    stream.clear_error();
  }
  if (status)
    return emitError(module.getLoc())
           << "cannot write '" << path << "': " << status.message();
  return success();
}

LogicalResult asp::emitSharedLibrary(ModuleOp module,
                                     const HostProcessor &processor,
                                     StringRef path, bool optimize) {
  llvm::ErrorOr<std::string> linker =
      llvm::sys::findProgramByName("ld.lld", {SPARSE_OPT_LLVM_TOOLS_DIR});
  if (!linker)
    linker = llvm::sys::findProgramByName("ld");
  if (!linker)
    return emitError(module.getLoc(), "cannot find a linker: install 'ld'");

  std::string object = (path + ".o").str();
  llvm::FileRemover remover(object);
  if (failed(emitObject(module, processor, object, optimize)))
    return failure();
  if (llvm::sys::ExecuteAndWait(*linker,
                                {*linker, "-shared", "-o", path, object}))
    return emitError(module.getLoc())
           << "'" << *linker << "' could not link '" << path << "'";
  return success();
}
