# A stand-in CANN installation. One private library holds the state and the kernels. The libraries
# with CANN's names are the same thin object, each linked to export its own share of the C names.
set(home jax_cann/_simulator)

add_library(cann_simulator SHARED
  call.cc control.cc descriptors.cc executor.cc memory.cc plan.cc runtime.cc stream.cc view.cc
  ops/elementwise.cc ops/kernels.cc ops/loops.cc ops/matmul.cc ops/movement.cc ops/reductions.cc)
set_target_properties(cann_simulator PROPERTIES
  CXX_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN ON)
# An NPU's integers wrap, and fused multiply-adds would make results depend on the host.
target_compile_options(cann_simulator PRIVATE -fwrapv -ffp-contract=off -fno-semantic-interposition)
target_link_options(cann_simulator PRIVATE LINKER:-Bsymbolic-functions)
target_link_libraries(cann_simulator PUBLIC common)
install(TARGETS cann_simulator LIBRARY DESTINATION ${home}/lib64)

add_library(simulator_exports OBJECT exports.cc)
set_target_properties(simulator_exports PROPERTIES CXX_VISIBILITY_PRESET default)
target_link_libraries(simulator_exports PUBLIC cann_simulator)

# A name given in full wins over a pattern.
function(add_cann_library name directory exported hidden)
  set(script "${CMAKE_CURRENT_BINARY_DIR}/${name}.map")
  list(APPEND hidden *)
  file(CONFIGURE OUTPUT "${script}" CONTENT "{ global: ${exported}; local: ${hidden}; };\n")
  file(RELATIVE_PATH lib64 /${directory} /lib64)
  add_library(${name} SHARED)
  target_link_libraries(${name} PRIVATE simulator_exports)
  target_link_options(${name} PRIVATE "LINKER:--version-script=${script}" LINKER:--gc-sections)
  set_target_properties(${name} PROPERTIES INSTALL_RPATH "$ORIGIN/${lib64}" LINK_DEPENDS "${script}")
  install(TARGETS ${name} LIBRARY DESTINATION ${home}/${directory})
endfunction()

function(both_phases variable)
  list(TRANSFORM ARGN REPLACE ".+" "aclnn\\0;aclnn\\0GetWorkspaceSize")
  set(${variable} "${ARGN}" PARENT_SCOPE)
endfunction()

# Any other operator is in libopapi_math.so.
both_phases(custom FastGeluV2)
both_phases(nn Sigmoid InplaceSigmoid MseLossOut FatreluMul
  Flip Matmul BatchMatMul IndexSelect IndexAdd InplaceIndexCopy)

add_cann_library(acl_rt lib64 "aclInit;aclFinalize*;aclGetRecentErrMsg;aclrt*;aclsys*" "")
add_cann_library(nnopbase lib64 "aclCreate*;aclDestroy*" "")
add_cann_library(opapi_math lib64 "aclnn*" "${nn};${custom}")
add_cann_library(opapi_nn lib64 "${nn}" "")
add_cann_library(cust_opapi opp/vendors/custom_nn/op_api/lib "${custom}" "")
# The combined library of releases before 8.5. It is on no search path.
add_cann_library(opapi legacy "aclnn*" "${custom}")

foreach(package runtime opbase ops_math ops_nn)
  install(FILES version.info DESTINATION ${home}/share/info/${package})
endforeach()
