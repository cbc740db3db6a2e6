<?xml version="1.0"?>
<!-- The cart and pole of cartpole.py. The pole is a thin rod of 1 m, and nothing collides. -->
<robot name="cartpole">
  <link name="world"/>
  <joint name="slider" type="prismatic">
    <parent link="world"/>
    <child link="cart"/>
    <axis xyz="1 0 0"/>
    <limit lower="-100" upper="100" effort="1000" velocity="1000"/>
  </joint>
  <link name="cart">
    <inertial>
      <mass value="1"/>
      <inertia ixx="0.01" iyy="0.03" izz="0.03" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <geometry><box size="0.56 0.3 0.24"/></geometry>
      <material name="blue"><color rgba="0.27 0.51 0.71 1"/></material>
    </visual>
  </link>
  <joint name="hinge" type="continuous">
    <parent link="cart"/>
    <child link="pole"/>
    <axis xyz="0 1 0"/>
  </joint>
  <link name="pole">
    <inertial>
      <origin xyz="0 0 0.5"/>
      <mass value="0.1"/>
      <inertia ixx="0.008333333333" iyy="0.008333333333" izz="0.00004" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 0.5"/>
      <geometry><cylinder radius="0.03" length="1"/></geometry>
      <material name="orange"><color rgba="1 0.55 0 1"/></material>
    </visual>
  </link>
</robot>
