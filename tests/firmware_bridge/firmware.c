/* A drive's side of the serial protocol, from the generated sources alone: answers each Command with a Motion
 * whose speed is the torque, and whose position is the flux. */
#include <stdio.h>

#include "hil.h"
#include "hil_frame.h"

#define NODE 3

int main(void)
{
    struct hil_serial_decoder decoder = {{0}, 0, false};
    uint8_t accepted = 15, data[8], out[HIL_SERIAL_LONGEST];
    uint16_t id;
    for (int byte; (byte = getchar()) != EOF;) {
        struct hil_command_t command;
        if (!hil_serial_decode(&decoder, (uint8_t)byte, &id, data) || id != HIL_COMMAND_FRAME_ID + NODE ||
            !hil_frame_is_sound(id, data) || hil_command_unpack(&command, data, 8) ||
            command.mode != HIL_COMMAND_MODE_RUN_CHOICE || !hil_counter_advances(accepted, command.counter))
            continue;
        accepted = command.counter;
        struct hil_motion_t motion = {
            .speed = hil_motion_speed_encode(hil_command_torque_decode(command.torque)),
            .position = hil_motion_position_encode(hil_command_flux_decode(command.flux)),
            .counter = command.counter,
        };
        hil_motion_pack(data, &motion, 8);
        hil_frame_seal(HIL_MOTION_FRAME_ID + NODE, data);
        fwrite(out, 1, hil_serial_encode(HIL_MOTION_FRAME_ID + NODE, data, out), stdout);
    }
    return 0;
}
