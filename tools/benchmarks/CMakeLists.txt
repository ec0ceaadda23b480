find_package(benchmark REQUIRED)

edgelimit_bpf(baselines)
add_executable(packet_bench packet_bench.cpp)
target_link_libraries(packet_bench PRIVATE baselines_skeleton guard_skeleton kernel)

add_executable(decision_bench decision_bench.cpp)
target_link_libraries(decision_bench PRIVATE policy benchmark::benchmark)
edgelimit_optimise_at_link(decision_bench)

add_executable(flooder flooder.cpp)
target_link_libraries(flooder PRIVATE net)
