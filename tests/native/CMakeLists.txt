add_executable(driver driver.cc)
target_link_libraries(driver PRIVATE roideploy_options roideploy_kernels)
