cmake_minimum_required(VERSION 3.22)
project(ShoalExample LANGUAGES CXX)

find_package(Shoal 0.1 REQUIRED)

add_executable(chat chat.cc)
target_link_libraries(chat PRIVATE Shoal::client)
